"""From a table of activations to one matrix at a time, and from what it yields to a result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.activations import collected
from tidycircuits.core.design import refuse_repeats
from tidycircuits.core.frames import Frame, Names, Row, key_types, names, per_group
from tidycircuits.core.groups import groups
from tidycircuits.stats.arrays import Floats, Ints, Limits
from tidycircuits.verbs.general.mean import over_draws
from tidycircuits.verbs.general.samples import Undefined, need
from tidycircuits.verbs.representation.views import INSIDE, first_draw, observed, row_keys
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables.checks import describe

PLACE = ("site", "position", "layer")


@dataclass(frozen=True)
class Sample:
    """The vectors of one draw at one place in the model."""

    x: Floats  # [n, width]
    labels: Ints  # [n], each an index of `conditions`
    groups: Ints  # [n]; rows of one group share a token, and so are not independent
    conditions: list[str]

    def need_conditions(self) -> int:
        need(len(self.conditions) > 1, "needs two conditions")
        need(np.ptp(self.x, axis=0).any(), "every prompt has the same vector here")
        return len(self.conditions)


class Value(NamedTuple):
    """What one draw gives for one term, and what pure noise would give on average."""

    term: str
    value: float
    chance: float | None = None
    most: float | None = None  # its upper limit, if that depends on the sample


Kernel = Callable[[Sample], Iterable[Value]]


class Vectors:
    """A table of activations. Only the index is kept; vectors are read a slice at a time."""

    def __init__(
        self,
        activations: Frame,
        *,
        by: Names = None,
        site: Names = None,
        kind: str | None = "full",
        split: str = "test",
        group: str | None = None,
    ) -> None:
        needed = ["vector", *names(by), *names(group)]
        self._rows = observed(activations, needed, kind=kind, split=split, site=names(site) or None)
        columns = self._rows.collect_schema()
        if not isinstance(columns["vector"], pl.List | pl.Array):
            raise InputError(
                f"the column 'vector' must hold lists of numbers, not {columns['vector']}"
            )
        if site is None and "site" in columns:  # several times as wide, and not in the stream
            self._rows = self._rows.filter(pl.col("site") != "mlp_pre")
        self._group = group
        described = row_keys(columns.to_frame(), by, *PLACE, *INSIDE, "kind", "draw")
        self.index = collected(self._rows.select(described).unique())
        self.keys = row_keys(self.index, by, *PLACE)

    def slices(
        self, keys: Sequence[str], *, one_draw: bool = False
    ) -> Iterator[tuple[Row, pl.DataFrame]]:
        """The key and the rows of each group of `keys`, in their order."""
        for key, _ in groups(first_draw(self.index) if one_draw else self.index, keys):
            same = (pl.col(n).is_null() if v is None else pl.col(n) == v for n, v in key.items())
            yield key, collected(self._rows.filter(*same))

    def sample(self, rows: pl.DataFrame, *, grouped: bool = True) -> Sample:
        """By default, prompts are grouped by their answer; at the embedding, by its token."""
        rows = in_prompt_order(rows)
        conditions, labels = np.unique(rows["condition"].cast(pl.String), return_inverse=True)
        embedded = "token" in rows and "site" in rows and rows["site"][0] == "embedding"
        group = self._group or ("token" if embedded else "answer")
        shared = grouped and group in rows and group != "prompt"
        codes = (
            rows[group].rank("dense").fill_null(0).to_numpy() if shared else np.arange(len(rows))
        )
        return Sample(
            matrix(rows), labels, np.unique(codes, return_inverse=True)[1], list(conditions)
        )

    def values(
        self,
        kernel: Kernel,
        *,
        grouped: bool = True,
        one_draw: bool = False,
        per_condition: bool = False,
    ) -> pl.DataFrame:
        """What `kernel` gives for each draw at each place: the input of `summarise`."""
        found = []
        for key, rows in self.slices([*self.keys, "draw"], one_draw=one_draw):
            for inner, part in groups(rows, ["condition"] * per_condition):
                found += evaluated(key | inner, kernel, self.sample(part, grouped=grouped))
        inner = {"condition": pl.String} if per_condition else {}
        return draw_values(found, key_types(self.index, self.keys) | inner)


def in_prompt_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows in an order that does not depend on the one they came in."""
    if rows["condition"].has_nulls():
        raise InputError("a row of the activations has no condition")
    if "prompt" not in rows:
        return rows.sort("condition", pl.col("vector").cast(pl.List(pl.Float32)).list.first())
    refuse_repeats(rows, ["condition", "prompt"])
    return rows.sort("condition", "prompt")


def matrix(rows: pl.DataFrame) -> Floats:
    """The column `vector` as an array [rows, width]."""
    vectors = rows["vector"].cast(pl.List(pl.Float32))
    widths = vectors.list.len().fill_null(0).to_numpy()
    bad = (widths != widths[0]) | (widths == 0)
    fault = "is empty, or not as long as the others"
    if not bad.any():
        x = vectors.list.to_array(int(widths[0])).to_numpy()
        bad, fault = ~np.isfinite(x).all(1), "holds a value that is missing, NaN or infinite"
    if bad.any():
        named = rows.select(pl.col("^(model|site|layer|condition|draw|prompt)$"))
        raise InputError(
            f"the vector of ({describe(named.row(int(bad.argmax()), named=True))}) {fault}"
        )
    return x


def evaluated(key: Row, kernel: Callable[..., Iterable[Value]], *arguments: object) -> list[Row]:
    """A row per value of the kernel, or one row with the reason why there is none."""
    try:
        with np.errstate(all="ignore"):
            return [key | value._asdict() for value in kernel(*arguments)]
    except Undefined as reason:
        return [key | {"reason": str(reason)}]


def draw_values(rows: list[Row], keys: Row) -> pl.DataFrame:
    """One value a row. A draw is only a label here, of whatever type the user gave it."""
    rows = [row | {"draw": str(row["draw"])} for row in rows]
    columns = {"draw": pl.String, "term": pl.String, "value": pl.Float64, "chance": pl.Float64}
    schema = pl.Schema(keys | columns | {"most": pl.Float64, "reason": pl.String})
    return pl.DataFrame([[row.get(name) for name in schema] for row in rows], schema, orient="row")


def summarise(
    values: pl.DataFrame, terms: Mapping[str, Limits], method: str, conf_level: float
) -> pl.DataFrame:
    """Each term's mean over draws with a t interval, and a two-sided t test against `chance`.

    `terms` has the range of each, to which its interval is cut.
    """

    def each(part: pl.DataFrame) -> Iterator[Row]:
        for term, (low, high) in terms.items():
            own = part.filter(term=term)
            x, chance = own["value"].to_numpy(), own.select(pl.col("chance").mean()).item()
            if len(own) < part["draw"].n_unique() or not np.isfinite(x).all():
                reason = part["reason"].drop_nulls().min() or "it is undefined for these vectors"
                yield {"term": term, "reason": reason}
                continue
            row = over_draws(x, conf_level, (low, own["most"].fill_null(high).to_numpy().max()))
            row |= {"term": term, "method": method, "chance": chance}
            if chance is not None and row["reason"] is None:
                t = (row["estimate"] - chance) / row["std_error"]
                row |= {"statistic": t, "p_value": 2 * special.stdtr(len(x) - 1, -abs(t))}
            yield row

    keys = values.columns[: values.columns.index("draw")]
    return per_group(values, keys, each, conf_level, extra={"chance": pl.Float64})
