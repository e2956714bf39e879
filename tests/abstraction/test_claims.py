"""What a calibrated claim may say: over which units, and never from copies."""

from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, entropy

import tidycircuits as tc
from simulated_claims import Claim, agreement
from tidycircuits_harness.jobs.abstraction.tuples import free_pairs, split_prompts


def verdict(tables):
    return tc.mdl_verdict(tables).row(0, named=True)


@pytest.fixture(scope="module")
def claim():
    return Claim(agreement(120))


@given(st.integers(3, 90), st.integers(0, 9))
def test_each_test_tuple_has_one_held_out_prompt_and_each_unit_has_every_stratum(n_units, seed):
    task = agreement(n_units)
    splits = split_prompts(task, seed)
    tuples = free_pairs(task, splits, seed)

    held_out = set(task.units[splits == "test"])
    assert held_out.isdisjoint(task.units[np.isin(splits, ["train", "val"])])
    assert (len(held_out) >= 29) == (n_units >= 58)
    base, source = tuples.pairs("test", 0)
    is_base = splits[base] == "test"
    assert (is_base != (splits[source] == "test")).all()
    unit = task.units[np.where(is_base, base, source)]
    differs = task.values[0, base] != task.values[0, source]
    counts = Counter(zip(unit, is_base, differs, strict=True))
    assert (len(counts), len(set(counts.values()))) == (4 * len(held_out), 1)


@pytest.mark.parametrize(("n_units", "expected"), [(57, "underpowered"), (58, "supported")])
def test_29_held_out_units_are_the_least_and_that_is_known_beforehand(n_units, expected):
    claim = Claim(agreement(n_units))

    row = verdict(claim.tables())

    assert row["verdict"] == expected
    assert bool(claim.run.shortfalls()) == (expected == "underpowered")
    assert (row["n"], row["unit"]) == (claim.is_held_out.sum(), "held-out unit")


@pytest.mark.parametrize("end", ["base_unit", "source_unit"])
@pytest.mark.parametrize(("n_bad", "expected"), [(1, "supported"), (3, "unfaithful")])
def test_the_bound_counts_units_at_either_end(claim, end, n_bad, expected):
    """With three bad units in 60, 97.5% of the tuples still hit."""
    tables = claim.tables(misses=np.isin(getattr(claim, end), claim.units_of("test")[:n_bad]))

    strata = tc.mdl_fidelity(tables).filter(pl.col("term") != "clean", split="test")

    assert strata["conf_low"].to_list() == pytest.approx(
        [beta.ppf(0.05, 60 - n_bad, n_bad + 1)] * 4
    )
    assert strata["estimate"].to_list() == pytest.approx([1 - n_bad / 120] * 4)
    assert verdict(tables)["verdict"] == expected


def test_errors_tied_to_units_just_under_the_rate_are_seldom_accepted():
    claim, random = Claim(agreement(58), nulls=False), np.random.default_rng(0)
    verdicts = Counter(
        verdict(claim.tables(misses=(random.random(58) < 0.105)[claim.base_unit]))["verdict"]
        for _ in range(20)
    )
    assert verdicts == {"unfaithful": 20}


def test_a_null_that_is_lucky_on_validation_is_not_made_to_look_worse(claim):
    misses = np.isin(claim.base_unit, claim.units_of("test")[:1])
    is_test = claim.tuples.split == "test"
    rate = misses[is_test].mean()

    row = verdict(claim.tables(best_null=misses))

    assert row["estimate"] / is_test.sum() == pytest.approx(entropy([rate, 1 - rate], base=2), 0.02)
    assert row["verdict"] == "null_competitive"


def test_a_closed_set_gets_its_exact_rate_and_says_what_it_covers():
    claim = Claim(agreement(9, closed=True))
    is_stratum = claim.is_effective & (claim.tuples.split == "test") & (claim.tuples.variable == 0)
    assert is_stratum.sum() == 8 * 4  # each of 8 prompts, with the 4 whose x differs

    for n_missed, expected in ((3, "supported"), (4, "unfaithful")):
        tables = claim.tables(misses=is_stratum & (is_stratum.cumsum() <= n_missed))
        stratum = tc.mdl_fidelity(tables).filter(split="test", term="x effective")
        rate = 1 - n_missed / 32
        assert stratum.select("conf_low", "conf_high", "method").row(0) == (rate, rate, "exact")
        assert verdict(tables)["verdict"] == expected
        assert "covers a closed set alone: swaps among 8 held-out" in verdict(tables)["reason"]


def test_a_site_whose_token_can_be_read_or_swapped_is_an_input_copy(claim):
    readable = claim.task.values * np.array([[0], [1]])
    swapping = np.where(claim.tuples.variable == 0, claim.target, claim.clean[claim.tuples.base])

    for how, name in (({"reading": readable}, "y"), ({"swapping": swapping}, "x")):
        row = verdict(claim.tables(**how))
        assert (row["verdict"], row["kind"]) == ("input_copy", "copy")
        assert row["copies"] == f"input copy: {name}"
    assert verdict(claim.tables())["copies"] is None


def test_a_site_that_gives_the_sources_answer_is_labelled_whatever_the_verdict(claim):
    follows_source = claim.target != claim.clean[claim.tuples.source]

    row = verdict(claim.tables(misses=follows_source & (claim.tuples.variable == 1)))

    assert (row["verdict"], row["copies"]) == ("unfaithful", "output copy: y")
    idle = verdict(claim.tables(misses=claim.is_effective))
    assert (idle["verdict"], idle["copies"]) == ("unfaithful", None)


def test_the_last_vector_is_an_output_copy_however_faithful_it_is():
    sites = {"x": [(1, 0)], "y": [(2, 1)]}

    row = verdict(Claim(agreement(60), candidate={"hypothesis": "agree", "sites": sites}).tables())

    assert (row["verdict"], row["copies"]) == ("output_copy", "output copy: y")


def test_a_released_store_of_a_trivial_claim_is_judged_by_the_corrected_rule():
    """Format 1, from Pythia-70m: six nouns, and their number declared at the output."""
    store = Path(__file__).parent / "released-trivial"

    (row,) = tc.mdl_verdict(store).to_dicts()

    assert tc.validate(store) == []
    assert (row["verdict"], row["n"], row["copies"]) == ("underpowered", 4, "output copy: subject")
    strata = tc.mdl_fidelity(store).filter(split="test", term="clean")
    assert strata.select("hits", "tuples").row(0) == (800, 800)
    assert strata["conf_low"].item() == pytest.approx(0.05 ** (1 / 4))
