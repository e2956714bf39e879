"""What differs between the frequency bands' tokens, other than frequency?"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, require
from tidycircuits.core.groups import Group
from tidycircuits.core.means import mean_row
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.arrays import NOT_NEGATIVE
from tidycircuits.stats.intervals import wilson_interval

_TEXT = pl.col("text")
_WORD_START = _TEXT.str.contains(r"^ \p{L}+$")
_MEASURES = {
    "log_frequency": pl.col("log_frequency").cast(pl.Float64),
    "length": _TEXT.str.strip_prefix(" ").str.len_chars().cast(pl.Float64),
    "lowercase": _TEXT.str.contains(r"^ ?\p{Ll}+$"),
    "capitalised": _TEXT.str.contains(r"^ ?\p{Lu}"),
    "word_start": _WORD_START,
    "fragment": _TEXT.str.contains(r"^\p{L}+$"),
    "whole_word": pl.when(_WORD_START).then(pl.col("standalone").cast(pl.Float64) > 0.5),
}
_LACKING = {
    "log_frequency": "needs token_counts in the study",
    "whole_word": "needs counts made by `tidycircuits count`",
}


def token_profile(tokens: Frame, *, conf_level: float = 0.95) -> pl.DataFrame:
    """Per band, what its tokens are like: `all` in its range, and the `pool` that prompts use.

    `log_frequency` and `length` (in characters) are means, with t intervals. The rest are shares,
    with Wilson intervals: `lowercase`, `capitalised`, `word_start` (a space, then letters),
    `fragment` (letters with no space before them), and among word starts `whole_word` (in the
    corpus, mostly followed by no letter). The unit is the token.
    """
    rows = require(tokens, ["band", "text", "pooled"], ["rank", "log_frequency", "standalone"])
    rows = rows.cast({"text": pl.String}).select("rank", "band", "pooled", **_MEASURES)
    everything = rows.with_columns(scope=pl.lit("all"))
    pool = rows.filter("pooled").with_columns(scope=pl.lit("pool"))

    def rows_of(band: Group) -> Iterator[Result]:
        for term in _MEASURES:
            yield replace(attempt(_estimate, band.rows[term].drop_nulls(), conf_level), term=term)

    defaults = Result(conf_level=conf_level, unit="token")
    profile = per_group(pl.concat([everything, pool]), ["scope", "rank", "band"], rows_of, defaults)
    return profile.drop("rank").cast({"band": pl.String})  # the rank only orders the bands


def _estimate(values: pl.Series, conf_level: float) -> Result:
    n = len(values)
    need(n, _LACKING.get(values.name, "no token has a printable text"), n=0)
    if values.dtype == pl.Boolean:
        interval = wilson_interval(int(values.sum()), n, conf_level)
        return Result(n=n, method="Wilson interval").with_interval(interval)
    row = mean_row(values.sort().to_numpy(), conf_level, "token")
    return row.within(NOT_NEGATIVE) if values.name == "length" else row
