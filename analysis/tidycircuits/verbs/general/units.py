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


def draw_codes(rows: pl.DataFrame, strata: str | None = None) -> list[Ints]:
    """A number for each row's draw, if the rows have draws; each stratum has draws of its own.

    There are two numberings: of a model's draws, which all its settings share, and of a setting's.
    """
    if "draw" not in rows:
        return []
    found: list[Ints] = []
    for names in (("model", "draw"), DRAW_KEYS):
        keys = [name for name in dict.fromkeys([*names, strata]) if name and name in rows]
        codes = rows.select(pl.struct(keys).rank("dense") - 1).to_series()
        found.append(codes.to_numpy().astype(np.intp))
    return found


def shared_draws(numberings: Sequence[Ints], *measures: Floats) -> Ints | None:
    """The first numbering in which rows share a draw, and a measure varies only between draws."""
    for draws in numberings:
        if np.bincount(draws, minlength=1).max() > 1 and any(
            np.ptp(values) and _is_fixed_within(values, draws) for values in measures
        ):
            return draws
    return None


def varying_within(rows: pl.DataFrame, columns: Sequence[str], draws: Ints) -> list[str]:
    """The columns that take several values in some draw."""
    return [c for c in columns if not _is_fixed_within(rows[c].rank("dense").to_numpy(), draws)]


def means_within(values: Floats, draws: Ints) -> Floats:
    counts = np.bincount(draws)
    return tied(np.bincount(draws, values)[counts > 0] / counts[counts > 0])


def first_rows(rows: pl.DataFrame, draws: Ints) -> pl.DataFrame:
    """One row of each draw."""
    return rows.filter(pl.Series(draws).is_first_distinct())


def cannot_vary_with(column: str) -> str:
    return f"it has one value per draw, so it cannot vary with the {column}"


def _is_fixed_within(values: Floats, draws: Ints) -> bool:
    one_each = np.empty(draws.max() + 1, values.dtype)
    one_each[draws] = values
    return bool((one_each[draws] == values).all())
