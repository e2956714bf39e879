"""What differs between the frequency bands' tokens, other than frequency?"""

from collections.abc import Iterator

import polars as pl

from tidycircuits.core.frames import Frame, Row, check_level, require, result
from tidycircuits.core.groups import groups
from tidycircuits.stats.arrays import NOT_NEGATIVE
from tidycircuits.stats.resampling import bounded, wilson_interval
from tidycircuits.verbs.general.mean import mean_row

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
    check_level(conf_level)
    rows = require(tokens, ["band", "text", "pooled"], ["rank", "log_frequency", "standalone"])
    rows = rows.cast({"text": pl.String}).select("rank", "band", "pooled", **_MEASURES)

    def terms() -> Iterator[Row]:
        for scope, members in (("all", rows), ("pool", rows.filter("pooled"))):
            for key, part in groups(members, ["rank", "band"]):
                labels = {"scope": scope, "unit": "token", "conf_level": conf_level}
                for term in _MEASURES:
                    yield key | labels | _estimate(part[term].drop_nulls(), conf_level)

    return result(terms(), {"scope": pl.String, "band": pl.String})


def _estimate(values: pl.Series, conf_level: float) -> Row:
    row = {"term": values.name, "n": (n := len(values))}
    if not n:
        return row | {"reason": _LACKING.get(values.name, "no token has a printable text")}
    if values.dtype == pl.Boolean:
        found = wilson_interval(int(values.sum()), n, conf_level)
        return row | found | {"method": "Wilson interval"}
    mean = mean_row(values.sort().to_numpy(), conf_level, "token")
    return row | (bounded(mean, *NOT_NEGATIVE) if values.name == "length" else mean)
