import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from tidycircuits.core.result import VOCABULARY
from tidycircuits.questions.catalogue import ANALYSES

TOKENS = pl.DataFrame(
    [
        ("rare", 1, " quokka", 0.1, 1.0, True),
        ("rare", 1, " obfusc", 0.2, 0.0, True),
        ("rare", 1, " Élan", 0.3, 0.9, False),
        ("rare", 1, "ization", 0.4, 1.0, False),
        ("rare", 1, "();", 0.5, 0.2, False),
        ("rare", 1, None, 0.6, None, False),
        ("common", 2, " people", 2.0, 1.0, True),
        ("common", 2, " system", 2.2, 0.8, True),
    ],
    ["band", "rank", "text", "log_frequency", "standalone", "pooled"],
    orient="row",
)


def wilson_bounds(k, n):
    """The shares p that solve (k / n - p)² = z² p (1 - p) / n."""
    z_squared = stats.chi2.ppf(0.95, 1)
    return sorted(np.roots([n + z_squared, -2 * k - z_squared, k**2 / n]))


def test_the_profile_counts_what_can_be_counted_by_eye():
    profile = tc.token_profile(TOKENS)

    assert profile.columns == ["scope", "band", *VOCABULARY]
    assert profile["band"].unique(maintain_order=True).to_list() == ["rare", "common"]
    rows = {row["term"]: row for row in profile.filter(scope="all", band="rare").to_dicts()}
    shares = {"lowercase": (3, 5), "capitalised": (1, 5), "word_start": (3, 5)}
    for term, (k, n) in (shares | {"fragment": (1, 5), "whole_word": (2, 3)}).items():
        found = [rows[term][name] for name in ("n", "estimate", "conf_low", "conf_high")]
        assert found == pytest.approx([n, k / n, *wilson_bounds(k, n)])
    expected = stats.ttest_1samp([6, 6, 4, 7, 3], 0).confidence_interval()
    assert (rows["length"]["conf_low"], rows["length"]["conf_high"]) == pytest.approx(expected)
    assert rows["log_frequency"]["estimate"] == pytest.approx(0.35)
    assert tc.token_profile(TOKENS.reverse()).equals(profile)


def test_the_reading_tells_what_matching_removed_and_what_it_left():
    report = ANALYSES["token-profile"].report

    whole, pools = report.read(tc.token_profile(TOKENS)).figures.split("In the pools")

    assert "the mean length runs from 5.200 (rare) to 6.000 (common)" in whole
    assert "agree in the mean length (6.000)" in pools
    assert "whole words runs from 0.500 (rare) to 1.000 (common)" in pools


def test_what_was_not_counted_is_null_with_a_reason():
    profile = tc.token_profile(TOKENS.with_columns(standalone=None, log_frequency=None))

    unknown = profile.filter(pl.col("estimate").is_null())
    assert set(unknown["term"]) == {"log_frequency", "whole_word"}
    assert unknown["reason"].str.contains("counts").all()
    assert "is unknown" in ANALYSES["token-profile"].report.read(profile).figures
