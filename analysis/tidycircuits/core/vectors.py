"""A column of vectors as a matrix."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidycircuits.stats.arrays import Floats
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables.checks import describe


def matrix(rows: pl.DataFrame) -> Floats:
    """The column `vector` as an array [rows, width]."""
    vectors = rows["vector"].cast(pl.List(pl.Float32))
    widths = vectors.list.len().fill_null(0).to_numpy()
    misfit = (widths != widths[0]) | (widths == 0)
    _refuse_vectors(rows, misfit, "is empty, or not as long as the others")
    x = vectors.list.to_array(int(widths[0])).to_numpy()
    not_finite = ~np.isfinite(x).all(axis=1)
    _refuse_vectors(rows, not_finite, "holds a value that is missing, NaN or infinite")
    return x


def _refuse_vectors(rows: pl.DataFrame, bad: NDArray[np.bool_], fault: str) -> None:
    if bad.any():
        labels = rows.select(pl.col("^(model|site|layer|condition|draw|prompt)$"))
        first = labels.row(int(bad.argmax()), named=True)
        raise InputError(f"the vector of ({describe(first)}) {fault}")
