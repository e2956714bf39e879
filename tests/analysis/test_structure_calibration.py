"""A small form of `benchmarks/structure_calibration.py` on made-up scores, with wider limits."""

import pytest

from dependent_edges import Design, coverage, findings, noisier, stand_in

ONE, OTHER = stand_in()


@pytest.mark.parametrize(
    ("n_conditions", "n_draws", "n_studies"), [(2, 6, 150), (2, 12, 60), (5, 3, 100)]
)
def test_intervals_cover_a_real_gap(n_conditions, n_draws, n_studies):
    populations = [ONE, OTHER, ONE, OTHER, ONE][:n_conditions]
    design = Design(populations, n_draws, [96] * n_conditions, size=40)
    truth = design.truth(1000)
    result = design.gaps(n_studies)

    covered = coverage(result, truth)

    assert truth["gap"] > 0.05
    assert min(covered.values()) >= 0.9
    gaps = result.filter(term="gap")
    assert gaps["std_error"].median() < 1.6 * gaps["estimate"].std()


@pytest.mark.parametrize(("counts", "n_shared"), [([256, 64], 0), ([256, 256], 128)])
def test_prompts_that_fake_a_gap_leave_no_test_where_they_are_known(counts, n_shared):
    design = Design([ONE, ONE], 8, counts, n_shared, size=40)

    blind = findings(design.gaps(20))
    known = findings(design.gaps(20, prompts=design.prompts()))

    assert blind["rejected"].mean() > 0.3
    assert not known["tested"].any()


def test_the_flag_follows_unequal_noise():
    equal = findings(Design([ONE, ONE], 6, [256] * 2, size=40).gaps(250))
    unequal = findings(Design([ONE, noisier(ONE, 2)], 10, [256] * 2, size=40).gaps(50))

    assert equal["flagged"].mean() <= 0.08
    assert unequal["rejected"].mean() > 0.2
    assert (unequal["rejected"] & ~unequal["flagged"]).mean() <= 0.07
