"""A submission to the circuit track of MIB: a folder of files for each task and model."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tidycircuits.core.design import matching
from tidycircuits.core.frames import check_choice, varying
from tidycircuits.core.shapes import NO_SHAPE, graph_of, shapes
from tidycircuits.io.exporting import export_circuits, typed_values
from tidycircuits.io.formats.parsed import Identity
from tidycircuits.io.importing.paths import FIELD, FilePath, file_path
from tidycircuits.store import StoreTables, as_store
from tidycircuits_schemas.errors import InputError, argument_or_flag, option, prefixed
from tidycircuits_schemas.graph import Graph, curve_sizes
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.tables import IDENTITY
from tidycircuits_schemas.tables.checks import describe


class _MibModel(NamedTuple):
    graph: Graph
    labels: tuple[str, ...]  # besides MIB's own, in lower case and without the publisher
    tasks: tuple[str, ...]  # that MIB evaluates it on


class _File(NamedTuple):
    name: str
    circuit: pl.DataFrame  # its row of `circuits`
    rows: pl.DataFrame  # its scores or edges


_MODELS = {
    "gpt2": _MibModel(Graph(12, 12, parallel=False), ("gpt2-small",), ("ioi",)),
    "qwen2.5": _MibModel(Graph(24, 14, parallel=False), ("qwen2.5-0.5b",), ("ioi", "mcqa")),
    "gemma2": _MibModel(Graph(26, 8, parallel=False), ("gemma-2-2b",), ("ioi", "mcqa", "arc-easy")),
    "llama3": _MibModel(
        Graph(32, 32, parallel=False),
        ("llama-3.1-8b", "meta-llama-3.1-8b"),
        (
            *("ioi", "mcqa", "arc-easy", "arc-challenge"),
            *("arithmetic-addition", "arithmetic-subtraction"),
        ),
    ),
}
_NAMES = [f"{task}_{name}" for name, model in _MODELS.items() for task in model.tasks]
_LEAST_TASKS_AND_MODELS = 2  # that the leaderboard takes
_MAY_DIFFER_BY_SIZE = ("size", "threshold")


def export_mib(
    store: StoreLike,
    table: str,
    folder: FilePath,
    *,
    where: Mapping[str, object] | None = None,
    mib_name: str | None = None,
) -> list[Path]:
    """Write a submission to MIB, with a sub-folder such as `ioi_gpt2` for each task and model.

    The `table` chooses between MIB's two layouts:

    scores   `importances.json`, with the score of every edge
    edges    `circuit_1.json` to `circuit_9.json`: the largest discovered circuit within each of
             MIB's nine sizes, from 0.1% to 50% of the edges

    The condition names the task. Where it or the model's label is not MIB's, `mib_name` names the
    sub-folder. `where` chooses among draws, methods and the like, as in {"draw": 1}; with the kind
    `curve`, a curve's circuits are written. Other sub-folders are left as they are, so several
    stores can add to one submission. Nothing is written unless all is in order. Returns the files.
    """
    store = as_store(store)
    folder = file_path(folder)
    if table not in ("scores", "edges"):
        raise InputError(f"a submission to MIB is made of scores or of edges, and not of {table}")
    if mib_name is not None:
        check_choice("task and model of MIB", mib_name, _NAMES)
    if folder.is_file() or FIELD.search(str(folder)):
        raise InputError(f"{folder}: a submission to MIB needs the plain name of a folder")

    rows = store.table(table)
    planned: dict[Path, list[_File]] = {}
    with prefixed(f"{store.path}: "):
        circuits = _chosen(store, table, rows, where)
        names = [mib_name or _name_of(circuit) for circuit in circuits.to_dicts()]
        for (name,), alike in circuits.with_columns(name=pl.Series(names)).group_by(
            "name", maintain_order=True
        ):
            with prefixed(f"for {name}, "):
                planned[folder / name] = _files_of(name, alike.drop("name"), rows, store.models)
    for subfolder, files in planned.items():
        _refuse_other_files(subfolder, files)

    written = []
    for subfolder, files in planned.items():
        for file in files:
            path = subfolder / file.name
            written += export_circuits(file.rows, path, models=store.models, circuits=file.circuit)
    return written


def still_needed(folder: Path) -> str | None:
    """Why the leaderboard would not take this submission yet, if it would not."""
    present = [name.split("_") for name in _NAMES if (folder / name).is_dir()]
    tasks = sorted({task for task, _ in present})
    models = sorted({model for _, model in present})
    if min(len(tasks), len(models)) >= _LEAST_TASKS_AND_MODELS:
        return None
    return (
        f"MIB's leaderboard needs at least two tasks and two models. So far {folder} has "
        f"{', '.join(tasks)} on {', '.join(models)}; export the others to the same folder"
    )


def _chosen(
    store: StoreTables, table: str, rows: pl.DataFrame, where: Mapping[str, object] | None
) -> pl.DataFrame:
    """The rows of `circuits` that may be written."""
    for column in where or {}:
        check_choice("column of a circuit", column, IDENTITY)
    wanted = typed_values(store.circuits, where)
    if table == "scores":
        circuits = rows.select(IDENTITY).unique(maintain_order=True)
        circuits = circuits.with_columns(n_edges=pl.lit(None, pl.Int64))
    else:
        circuits = store.circuits.drop_nulls("n_edges").select(*IDENTITY, "n_edges")
        wanted = {"kind": "discovered"} | wanted
    circuits = matching(circuits, wanted)
    if circuits.is_empty():
        values = " and ".join(f"{name} {value}" for name, value in wanted.items())
        raise InputError(f"it has no {table} with {values}" if wanted else f"it has no {table}")
    return circuits


def _name_of(circuit: Identity) -> str:
    """MIB's name for a circuit's condition and model."""
    label = circuit["model"].lower().rpartition("/")[2]
    model = next((name for name, m in _MODELS.items() if label in (name, *m.labels)), None)
    if model is None:
        raise InputError(
            f"the model {circuit['model']} is none of MIB's, which are GPT-2 small, Qwen2.5-0.5B, "
            "Gemma-2-2B and Llama-3.1-8B. If it is one under another label, pass a name such as "
            f"{option('mib_name', 'ioi_gpt2')}; or choose another with {_where('model', 'gpt2')}"
        )
    tasks = _MODELS[model].tasks
    task = str(circuit["condition"]).lower().replace("_", "-")
    if task not in tasks:
        raise InputError(
            f"the condition {circuit['condition']} is none of MIB's tasks for {model}, which are: "
            f"{', '.join(tasks)}. If it stands for one, pass a name such as "
            f"{option('mib_name', f'{tasks[0]}_{model}')}; or choose another with "
            f"{_where('condition', tasks[0])}"
        )
    return f"{task}_{model}"


def _files_of(
    name: str, circuits: pl.DataFrame, rows: pl.DataFrame, models: pl.DataFrame
) -> list[_File]:
    """Those of one sub-folder."""
    are_scores = "score" in rows
    _refuse_several(circuits, [c for c in IDENTITY if are_scores or c not in _MAY_DIFFER_BY_SIZE])
    n_edges = _mib_graph(name, circuits["model"][0], models).n_edges(split=True)
    chosen = {"importances.json": circuits} if are_scores else _nine_sizes(circuits, n_edges)

    files = []
    for file_name, circuit in chosen.items():
        identity = circuit.select(IDENTITY).row(0, named=True)
        own = matching(rows, identity)
        if len(own.filter(pl.col("dst").str.starts_with("a"), port="joint")):
            raise InputError(
                f"the circuit ({describe(identity)}) has joint ports, and MIB counts a head's q, k "
                'and v as three edges; extract it with ports = "split", or import it without '
                f"{option('collapse_ports')}"
            )
        if are_scores and len(own) < n_edges:
            raise InputError(
                f"only {len(own):,} of the {n_edges:,} edges have a score ({describe(identity)}), "
                "and MIB needs one for each"
            )
        files.append(_File(file_name, circuit, own))
    return files


def _refuse_several(circuits: pl.DataFrame, columns: list[str]) -> None:
    if differing := varying(circuits, columns):
        column = differing[0]
        values = circuits[column].cast(pl.String).fill_null("").unique(maintain_order=True)
        raise InputError(
            f"there are circuits with more than one {column} "
            f"({', '.join(value or 'none' for value in values)}), and MIB takes one; choose with "
            f"{_where(column, values[0])}"
        )


def _mib_graph(name: str, label: str, models: pl.DataFrame) -> Graph:
    """The graph of the sub-folder's model, which must be that of the model `label`."""
    theirs = _MODELS[name.split("_")[1]].graph
    described = shapes([label], models).filter(model=label)
    if described.is_empty():
        raise InputError(f"{label}: {NO_SHAPE}")
    ours = graph_of(described.row(0, named=True))
    if ours != theirs:
        raise InputError(
            f"MIB's model has {theirs.n_layers} layers of {theirs.n_heads} heads in "
            f"{theirs.blocks} blocks, but {label} has {ours.n_layers} of {ours.n_heads} in "
            f"{ours.blocks} ones"
        )
    return theirs


def _nine_sizes(circuits: pl.DataFrame, n_edges: int) -> dict[str, pl.DataFrame]:
    """For each of MIB's sizes, the largest circuit that is within it and not within the last.

    A circuit that was asked for with a `size` counts as that large, whatever pruning left of it.
    """
    size = pl.max_horizontal("size", "n_edges")
    limits = {share: limit for share, limit in curve_sizes(n_edges).items() if share < 1}
    chosen = {}
    least = 0
    for number, (share, limit) in enumerate(limits.items(), start=1):
        fitting = circuits.filter(size.is_between(least, limit))
        if fitting.is_empty():
            raise InputError(
                f"no circuit has from {least:,} to {limit:,} edges, for MIB's size of {share:.1%}. "
                f"All nine sizes come from size = {list(limits)} in a study, or from an import "
                f"with {option('top_k', *limits.values())}"
            )
        chosen[f"circuit_{number}.json"] = fitting.sort(size, maintain_order=True).tail(1)
        least = limit + 1
    return chosen


def _refuse_other_files(subfolder: Path, files: list[_File]) -> None:
    """MIB tells the two layouts apart by counting a folder's files."""
    if subfolder.is_file():
        raise InputError(f"{subfolder} is a file, and must be a folder")
    present = {path.name for path in subfolder.glob("*")}
    if others := present - {file.name for file in files}:
        raise InputError(
            f"{subfolder} already holds {min(others)}, which MIB would read as part of the "
            "submission; remove it, or name another folder"
        )


def _where(column: str, value: str) -> str:
    return argument_or_flag(f"`where={{{column!r}: {value!r}}}`", f"--where {column}={value}")
