"""The one rule for group keys, and the groups that they make."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.frames import Names, names, natural, require, varying, window
from tidycircuits_schemas.errors import InputError

Key = dict[str, Any]

# A result's own `method` column names the statistical procedure, so the circuit's is `discovery`.
SETTINGS = ("model", "discovery", "variant", "threshold", "size", "selection")
REPLICATES = ("seed", "replicate")
CELL = ("condition", "draw")
FOUND_ON = "found_on"  # the prompts' own condition, where `as_condition` has made another


class Group(NamedTuple):
    key: Key
    rows: pl.DataFrame


@dataclass(frozen=True)
class Grouping:
    """What is never pooled in one kind of table. A column that a table lacks is passed over.

    settings     each is a key if it varies among rows that agree in the columns it maps to
    replicates   each is a key if it varies within a cell, and so never counts as a draw
    across       what verbs compare or estimate over, which `by` cannot name
    by_first     whether `by` stands before the settings in a result, or after them
    """

    settings: Mapping[str, Sequence[str]]
    replicates: Sequence[str] = ()
    across: Sequence[str] = ()
    by_first: bool = False


# Each model and method may have a threshold of its own, which then tells nothing more apart.
_OF_A_METHOD = ("model", "discovery")
OF_CIRCUITS = Grouping(
    settings={
        "discovery": (),
        **dict.fromkeys([*SETTINGS[2:], "sharing"], _OF_A_METHOD),
        FOUND_ON: ("condition",),
    },
    replicates=REPLICATES,
    across=CELL,
    by_first=True,
)


def wherever_they_vary(columns: Iterable[str]) -> dict[str, Sequence[str]]:
    """The `settings` of a `Grouping` in which no column explains another."""
    return dict.fromkeys(columns, ())


def group_keys(by: Names, *frames: pl.DataFrame, grouping: Grouping = OF_CIRCUITS) -> list[str]:
    """The model, `by`, and every setting that tells rows apart, so that none is pooled silently."""
    asked = names(by)
    if not all("method" in frame for frame in frames):
        asked = ["discovery" if name == "method" else name for name in asked]
    if compared := [name for name in asked if name in grouping.across]:
        raise InputError(
            f"this analysis works across {compared[0]}s, so it cannot be split by them"
        )
    for frame in frames:
        require(frame, asked)

    wanted = dict.fromkeys(["model", *asked, *grouping.settings, *CELL, *grouping.replicates])
    columns = [name for name in wanted if all(name in frame for frame in frames)]
    if not columns:
        return []
    distinct = [f.select(columns).unique(varying(f, columns) or columns[:1]) for f in frames]
    together = pl.concat(distinct, how="vertical_relaxed")

    apart = [name for name, within in grouping.settings.items() if _varies(together, name, within)]
    keys = [*asked, *apart] if grouping.by_first else [*apart, *asked]
    if _names_models(together):
        keys = ["model", *keys]
    keys = list(dict.fromkeys(keys))
    for frame in frames:
        refuse_mixed_ports(frame, keys)
    for name in grouping.replicates:
        if any(_varies(frame, name, [*keys, *CELL]) for frame in distinct):
            keys.append(name)
    return keys


def _names_models(rows: pl.DataFrame) -> bool:
    return "model" in rows and rows["model"].is_not_null().any()


def _varies(rows: pl.DataFrame, column: str, within: Sequence[str]) -> bool:
    if column not in rows or column in within:
        return False
    n_groups = rows.n_unique(list(dict.fromkeys(within))) if within else 1
    return rows.n_unique(list(dict.fromkeys([*within, column]))) > n_groups


def groups(rows: pl.DataFrame, keys: Sequence[str]) -> Iterator[Group]:
    """Each group, in an order that does not depend on the order of the rows."""
    if rows.is_empty():
        return
    if varying(rows, keys):
        parts = rows.partition_by(keys, as_dict=True)
    else:
        parts = {tuple(rows[name][0] for name in keys): rows}
    for values in sorted(parts, key=lambda values: [natural(value) for value in values]):
        yield Group(dict(zip(keys, values, strict=True)), parts[values])


def refuse_mixed_ports(edges: pl.DataFrame, keys: Sequence[str]) -> None:
    """Joint and split ports make different graphs, whose circuits must not share a group."""
    if not {"model", "dst", "port"} <= set(edges.columns) or not varying(edges, ["port"]):
        return
    apart = varying(edges, keys)
    into_heads = edges.lazy().filter(pl.col("dst").str.starts_with("a"))
    kinds = into_heads.group_by(*apart, _joint=pl.col("port") == "joint").agg(
        _model=pl.first("model")
    )
    mixed = kinds.filter(pl.len().over(window(apart)) > 1).collect()
    if len(mixed):
        raise InputError(
            f"some circuits of {mixed['_model'][0] or 'the model'} have joint ports and others q, "
            "k and v ports, so they lie in different graphs; join their ports, with "
            "`collapse_ports` or when you import them, or give them different methods or variants"
        )
