"""How often the calibrated MDL criterion accepts claims that fall just short, in simulation.

    ./run python benchmarks/abstraction_thresholds.py --runs 400

Errors are tied to units. In the rows on hit rates they fall on one stratum, and a claim counts as
accepted if it passes all that comes before the nulls. In those on gaps, the claim is faultless and
one null is nearly so. Exits with 1 if a claim that falls short is accepted in over 5% of the runs,
by more than two standard errors.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import tidycircuits as tc

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulated_claims import Claim, agreement

HELD_OUT = (29, 60, 250)
SHORT_RATE = 0.895
SHORT_GAP = 0.098  # bits per tuple


def by_base(claim, random, miss):
    return (random.random(len(claim.is_held_out)) < miss)[claim.base_unit]


def by_source(claim, random, miss):
    return (random.random(len(claim.is_held_out)) < miss)[claim.source_unit]


def by_either(claim, random, miss):
    is_bad = random.random(len(claim.is_held_out)) < 1 - (1 - miss) ** 0.5
    return is_bad[claim.base_unit] | is_bad[claim.source_unit]


def by_new_units(claim, random, miss):
    """As when a map has learnt its training prompts by heart."""
    is_bad = claim.is_held_out & (random.random(len(claim.is_held_out)) < miss)
    return is_bad[claim.base_unit] | is_bad[claim.source_unit]


def by_degrees(claim, random, miss):
    chance = random.beta(miss, 1 - miss, len(claim.is_held_out))
    return random.random(len(claim.base_unit)) < chance[claim.base_unit]


def by_tuple(claim, random, miss):
    return random.random(len(claim.base_unit)) < miss


def with_hit_rate(errors, rate):
    def accepts(claim, random):
        stratum = claim.is_effective & (claim.tuples.variable == 0) & (claim.tuples.split == "test")
        tables = claim.tables(misses=errors(claim, random, 1 - rate) & stratum)
        return tc.mdl_verdict(tables)["verdict"].item() == "nulls_not_run"

    return accepts, False


def with_gap(errors, gap):
    """A null that misses at the rate p leaves H(p) bits a tuple, if its code knows that rate."""
    miss = optimize.brentq(lambda p: stats.entropy([p, 1 - p], base=2) - gap, 1e-9, 0.5)

    def accepts(claim, random):
        tables = claim.tables(best_null=errors(claim, random, miss))
        return tc.mdl_verdict(tables)["verdict"].item() == "supported"

    return accepts, True


TIES = [by_base, by_source, by_either, by_new_units, by_degrees]
SHORT = {f"hit rate {SHORT_RATE}, {f.__name__}": with_hit_rate(f, SHORT_RATE) for f in TIES}
SHORT |= {f"gap {SHORT_GAP}, {f.__name__}": with_gap(f, SHORT_GAP) for f in (by_base, by_tuple)}
AMPLE = {f"hit rate {rate}, by_base": with_hit_rate(by_base, rate) for rate in (0.99, 0.97)}
AMPLE |= {"gap 0.6, by_base": with_gap(by_base, 0.6)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", default="", help="the rows whose name starts with this")
    options = parser.parse_args()
    most = 0.05 + 2 * (0.05 * 0.95 / options.runs) ** 0.5
    print(f"| Held-out units | {' | '.join(map(str, HELD_OUT))} |\n|{'---|' * (1 + len(HELD_OUT))}")
    missed = []
    for name, (accepts, needs_nulls) in (SHORT | AMPLE).items():
        if not name.startswith(options.only):
            continue
        shares = []
        for n in HELD_OUT:
            claim, random = Claim(agreement(2 * n), nulls=needs_nulls), np.random.default_rng(n)
            n_runs = options.runs if name in SHORT else options.runs // 4
            shares.append(np.mean([accepts(claim, random) for _ in range(n_runs)]))
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
        if name in SHORT and max(shares) > most:
            missed.append(name)
    if missed:
        sys.exit(f"accepted too often: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
