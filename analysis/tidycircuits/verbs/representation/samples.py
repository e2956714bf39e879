"""From a table of activations to one matrix at a time, and from what it yields to a result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.activations import collected
from tidycircuits.core.design import refuse_repeats
from tidycircuits.core.driver import Columns, Compute, per_group
from tidycircuits.core.frames import Frame, Names, names
from tidycircuits.core.groups import Group, Key, groups
from tidycircuits.core.means import over_draws
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.vectors import matrix
from tidycircuits.stats.arrays import Floats, Ints, Limits
from tidycircuits.verbs.representation.measurements import (
    CIRCUIT_COLUMNS,
    first_draw,
    measurement_keys,
    observed,
)
from tidycircuits_schemas.errors import InputError

LOCATION = ("site", "position", "layer")  # together, where a vector was read


@dataclass(frozen=True)
class Sample:
    """The vectors of one draw at one site, position and layer."""

    x: Floats  # [n, width]
    labels: Ints  # [n], each an index of `conditions`
    groups: Ints  # [n]; rows of one group share a token, and so are not independent
    conditions: list[str]

    def need_conditions(self) -> int:
        """The number of conditions, once there is something to tell them apart by."""
        need(len(self.conditions) > 1, "needs two conditions")
        need(np.ptp(self.x, axis=0).any(), "every prompt has the same vector here")
        return len(self.conditions)


def draw_value(
    term: str, value: float, *, chance: float | None = None, most: float | None = None
) -> Result:
    """What one draw gives for one term.

    chance   what pure noise would give on average
    most     the term's upper limit, if that depends on the sample
    """
    return Result(term=term, estimate=value).with_columns(chance=chance, most=most)


class DrawValues(NamedTuple):
    """A `draw_value` for each group, draw and term, or the reason why the draw has none."""

    rows: pl.DataFrame
    keys: list[str]  # of the groups, as they stand in a result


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
        labels = measurement_keys(
            columns.to_frame(), by, *LOCATION, *CIRCUIT_COLUMNS, "kind", "draw"
        )
        self.index = collected(self._rows.select(labels).unique())
        self.keys = measurement_keys(self.index, by, *LOCATION)

    def read(self, key: Key) -> pl.DataFrame:
        """The slice whose labels have these values."""
        matches = (
            pl.col(name).is_null() if value is None else pl.col(name) == value
            for name, value in key.items()
        )
        return collected(self._rows.filter(*matches))

    def sample(self, rows: pl.DataFrame, *, grouped: bool = True) -> Sample:
        """Without `grouped`, each prompt is a group of its own."""
        rows = in_prompt_order(rows)
        conditions, labels = np.unique(rows["condition"].cast(pl.String), return_inverse=True)
        column = self._group or _usual_group(rows)
        if grouped and column in rows and column != "prompt":
            ranks = rows[column].rank("dense").fill_null(0).to_numpy()
            _, members = np.unique(ranks, return_inverse=True)
        else:
            members = np.arange(len(rows))
        return Sample(matrix(rows), labels, members, list(conditions))

    def measure(
        self,
        kernel: Callable[[Sample], Iterable[Result]],
        *,
        grouped: bool = True,
        one_draw: bool = False,
    ) -> DrawValues:
        """What `kernel` makes of each draw's vectors, at each site, position and layer."""

        def compute(draw: Group) -> Iterable[Result]:
            return kernel(self.sample(self.read(draw.key), grouped=grouped))

        index = first_draw(self.index) if one_draw else self.index
        return DrawValues(per_draw(index, self.keys, compute), self.keys)

    def measure_each_condition(
        self, kernel: Callable[[Sample], Result], *, grouped: bool = True
    ) -> DrawValues:
        """As `measure`, for a `kernel` that takes one condition's vectors and gives one value."""

        def compute(draw: Group) -> Iterator[Result]:
            for key, rows in groups(self.read(draw.key), ["condition"]):
                yield attempt(kernel, self.sample(rows, grouped=grouped)).with_columns(**key)

        values = per_draw(self.index, self.keys, compute, inner={"condition": pl.String})
        return DrawValues(values, list(dict.fromkeys([*self.keys, "condition"])))


def _usual_group(rows: pl.DataFrame) -> str:
    """Prompts are grouped by their answer; at the embedding, by its token."""
    if "token" in rows and "site" in rows and rows["site"][0] == "embedding":
        return "token"
    return "answer"


def in_prompt_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows in an order that does not depend on the one they came in."""
    if rows["condition"].has_nulls():
        raise InputError("a row of the activations has no condition")
    if "prompt" not in rows:
        return rows.sort("condition", pl.col("vector").cast(pl.List(pl.Float32)).list.first())
    refuse_repeats(rows, ["condition", "prompt"])
    return rows.sort("condition", "prompt")


def per_draw(
    index: pl.DataFrame, keys: Sequence[str], compute: Compute, inner: Columns | None = None
) -> pl.DataFrame:
    """The rows of `DrawValues`. `compute` gets a draw of the `index`, and reads what it needs."""
    extra = {"chance": pl.Float64, "most": pl.Float64}
    return per_group(index, [*keys, "draw"], compute, Result(), inner=inner, extra=extra, noise=0)


def mean_over_draws(
    values: DrawValues, terms: Mapping[str, Limits], method: str, conf_level: float
) -> pl.DataFrame:
    """Each term's mean over draws with a t interval, and a two-sided t test against `chance`.

    `terms` has the range of each, to which its interval is cut.
    """

    def mean_of(rows: pl.DataFrame, term: str) -> Result:
        draws = rows.filter(term=term)
        estimates = draws["estimate"].to_numpy()
        in_every_draw = len(draws) >= rows["draw"].n_unique() and np.isfinite(estimates).all()
        why = min(rows["reason"].drop_nulls(), default="it is undefined for these vectors")
        need(in_every_draw, why)

        low, high = terms[term]
        high = draws["most"].fill_null(high).to_numpy().max()
        row = replace(over_draws(estimates, conf_level, (low, high)), method=method)
        return _tested(row, draws.select(pl.col("chance").mean()).item())

    def compute(group: Group) -> Iterator[Result]:
        for term in terms:
            yield replace(attempt(mean_of, group.rows, term), term=term)

    defaults = Result(conf_level=conf_level)
    return per_group(values.rows, values.keys, compute, defaults, extra={"chance": pl.Float64})


def _tested(mean: Result, chance: float | None) -> Result:
    """With its `chance` level and, unless the draws are too few or all alike, the t test."""
    mean = mean.with_columns(chance=chance)
    if chance is None or mean.estimate is None or not mean.n or not mean.std_error:
        return mean
    t = (mean.estimate - chance) / mean.std_error
    return replace(mean, statistic=t, p_value=2 * special.stdtr(mean.n - 1, -abs(t)))
