"""Measures that repeat one value over the rows of a draw, and so have fewer units than rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tidycircuits.stats.arrays import Floats, Ints, tied
from tidycircuits_schemas.tables import IDENTITY

DRAW_KEYS = ("discovery", *(name for name in IDENTITY if name != "condition"))
# Two unrelated measures rank three draws alike or in reverse 33% of the time, four 8%, five 2%.
LEAST_DRAWS = 5
TOO_FEW_DRAWS = f"a measure has one value per draw, and under {LEAST_DRAWS} draws tell nothing"


def numbered(rows: pl.DataFrame, columns: Sequence[str]) -> Ints:
    """For each row, a number from 0 that stands for its values in `columns`, in their order."""
    ranks = rows.select(pl.struct(columns).rank("dense")).to_series()
    return ranks.to_numpy().astype(np.intp) - 1


def draw_numberings(rows: pl.DataFrame, strata: str | None = None) -> list[Ints]:
    """A number for each row's draw, if the rows have draws; each stratum has draws of its own.

    There are two numberings: of a model's draws, which all its settings share, and of a setting's.
    """
    if "draw" not in rows:
        return []
    numberings = []
    for keys in (("model", "draw"), DRAW_KEYS):
        columns = [name for name in dict.fromkeys([*keys, strata]) if name and name in rows]
        numberings.append(numbered(rows, columns))
    return numberings


def shared_draws(numberings: Sequence[Ints], *measures: Floats) -> Ints | None:
    """The first numbering in which rows share a draw, and a measure varies only between draws."""
    for draws in numberings:
        is_shared = np.bincount(draws, minlength=1).max() > 1
        if is_shared and any(np.ptp(x) and _is_fixed_within(x, draws) for x in measures):
            return draws
    return None


def draws_of(rows: pl.DataFrame, measure: str) -> Ints | None:
    """Each row's draw, if `measure` has one value per draw."""
    return shared_draws(draw_numberings(rows), rows[measure].to_numpy())


def varying_within(rows: pl.DataFrame, columns: Sequence[str], draws: Ints) -> list[str]:
    """The columns that take several values in some draw."""
    return [
        name for name in columns if not _is_fixed_within(rows[name].rank("dense").to_numpy(), draws)
    ]


def means_within(values: Floats, draws: Ints) -> Floats:
    counts = np.bincount(draws)
    present = counts > 0
    return tied(np.bincount(draws, values)[present] / counts[present])


def first_rows(rows: pl.DataFrame, draws: Ints) -> pl.DataFrame:
    """One row of each draw."""
    return rows.filter(pl.Series(draws).is_first_distinct())


def cannot_vary_with(column: str) -> str:
    return f"it has one value per draw, so it cannot vary with the {column}"


def _is_fixed_within(values: Floats, draws: Ints) -> bool:
    of_draw = np.empty(draws.max() + 1, values.dtype)
    of_draw[draws] = values
    return bool((of_draw[draws] == values).all())
