"""False-positive rates and coverage of our procedures and of the paper's, when nothing differs.

    ./run python benchmarks/calibration.py REFERENCE

Structure is tested on the published circuits with labels shuffled within draws, and on simulated
circuits with a draw effect. Function is tested on simulated answers of circuits that are alike, on
prompts that differ in difficulty. The general verbs get 5 conditions by 3 draws of normal noise
with a draw effect. Exits with 1 if a default procedure is outside its limits.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats
from tabulate import tabulate

import tidycircuits as tc
from tidycircuits.verbs.function.transfer import advantage_row
from tidycircuits.verbs.general.permutation import contrast_within_blocks
from tidycircuits.verbs.structure.gap_rows import calibrated_rows, published_rows
from tidycircuits.verbs.structure.sets import overlaps

K = 5  # conditions
D = 3  # draws
PROMPTS = 225
DRAW, CONDITION = np.divmod(np.arange(K * D), K)
ACCURACIES = {
    "like 160m": [0.85, 0.90, 0.92, 0.93, 0.92],
    "like 70m": [0.25, 0.34, 0.40, 0.53, 0.48],
}
LIMITS = {"permutation": (0.03, 0.07), "test": (0, 0.07), "coverage": (0.93, 0.97)}
LIMITS["jackknife coverage"] = (0.93, 0.98)  # it must also cover a real gap, so it is wide at none


def rejects(row):
    return (row.p_value or 1) <= 0.05


def covers(row):
    return row.conf_low <= 0 <= row.conf_high


def shuffled(index, random):
    order = np.concatenate([d * K + random.permutation(K) for d in range(D)])
    return index[np.ix_(order, order)]


def simulated_overlaps(random):
    """Edges have their own chances, which each draw and each circuit shift."""
    logit = random.normal(-1, 2.5, 3000) + random.normal(0, 0.6, (D, 3000))[DRAW]
    kept = (random.logistic(size=logit.shape) < logit + random.normal(0, 0.1, (K * D, 1))) * 1.0
    shared = kept @ kept.T
    return shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)


def structure(index, seed):
    *_, ours = calibrated_rows(index, CONDITION, DRAW, 0.95, seed)
    *_, paper = published_rows(index, CONDITION, 0.95, seed, n_resamples=500)
    return {
        ("gap: permutation within draws", "permutation"): rejects(ours),
        ("gap: jackknife over draws", "jackknife coverage"): covers(ours),
        ("paper: Mann-Whitney of pairs", "paper's test"): rejects(paper),
        ("paper: bootstrap of pairs", "paper's coverage"): covers(paper),
    }


def simulated_results(accuracies, noise, random):
    bar = stats.norm.ppf(accuracies) + random.normal(0, 0.05, (D, 1, 1))
    bar = bar + random.normal(0, noise[0], (D, K, 1)) + random.normal(0, noise[1], (D, K, K))
    latent = random.normal(0, 0.8**0.5, (D, 1, K, PROMPTS)) + random.normal(
        0, 0.2**0.5, (D, K, K, PROMPTS)
    )
    return (latent < bar[..., None]).mean(-1)


def function(values, seed):
    ours, paper = (advantage_row(values, 0.95, seed, flag) for flag in (False, True))
    block = values[:, :4, :4]
    contrast = contrast_within_blocks(
        [(means, 2) for means in block.mean(2)], "two-sided", 0.95, seed
    )
    asymmetry = stats.mannwhitneyu(block[:, :2, 2:].ravel(), block[:, 2:, :2].ravel())
    return {
        ("advantage: permutation within draws", "permutation"): rejects(ours),
        ("advantage: circuit-level t", "coverage"): covers(ours),
        ("asymmetry: circuit contrast", "permutation"): rejects(contrast),
        ("asymmetry: t interval", "coverage"): covers(contrast),
        ("paper: Wilcoxon of cells", "paper's test"): rejects(paper),
        ("paper: asymmetry", "paper's test"): asymmetry.pvalue <= 0.05,
    }


def general(n_trials, random):
    """Each trial is a group, so a verb is called once. x and y share only the model's effect."""
    trial, model, draw, condition = np.indices((n_trials, 3, D, K)).reshape(4, -1)
    rows = pl.DataFrame(
        {"trial": trial, "model": model, "draw": draw, "condition": condition, "rank": condition}
    )
    noise = {name: random.normal(size=len(trial)) for name in "xyz"}
    shift = random.normal(0, 0.7, (n_trials, 3, D))[trial, model, draw]
    rows = rows.with_columns(
        x=noise["x"] + 3 * model, y=noise["y"] + 3 * model + shift, z=noise["z"]
    )
    one = rows.filter(model=0)
    pair = {"group": "condition", "levels": [0, 1], "by": "trial"}
    units = rows.with_columns(unit=pl.col("model") * D + pl.col("draw"))
    pairs = units.filter(pl.col("unit") < pl.col("condition")).rename({"unit": "other_condition"})
    results = {
        "kruskal_wallis": tc.kruskal_wallis(one, "y", group="condition", by="trial"),
        "jonckheere": tc.jonckheere(one, "y", by="trial"),
        "mann_whitney (9 against 9)": tc.mann_whitney(rows, "z", **pair),
        "wilcoxon (9 pairs)": tc.wilcoxon(units, "y", unit="unit", **pair),
        "permutation_test (9 blocks)": tc.permutation_test(units, "y", block="unit", **pair),
        "equivalence_test, at its margin": tc.equivalence_test(
            units.with_columns(pl.col("y") + 2 * pl.col("condition")),
            "y",
            margin=2,
            block="unit",
            **pair,
        ),
        "variance_decomposition": tc.variance_decomposition(rows, "y", by="trial").filter(
            term="condition"
        ),
        "spearman, within models": tc.spearman(rows, "x", "y", strata="model", by="trial"),
        "mantel": tc.mantel(pairs, "x", "z", by="trial"),
        "kendall_w": tc.kendall_w(one, ["x", "y", "z"], by="trial"),
        "fisher_exact": tc.fisher_exact(
            rows.with_columns(a=pl.col("z") > 0, b=noise["x"] > 0), "a", "b", by="trial"
        ),
        "paper: spearman, pooled": tc.spearman(rows, "x", "y", by="trial"),
    }
    return {
        (name, "paper's test" if name.startswith("paper") else "test"): (result["p_value"] <= 0.05)
        .fill_null(False)
        .mean()
        for name, result in results.items()
    }


def rates(trial, n_trials):
    outcomes = [trial(seed) for seed in range(n_trials)]
    return {key: np.mean([outcome[key] for outcome in outcomes]) for key in outcomes[0]}


def show(columns):
    """Print a table with a column per null, and return the default procedures that failed."""
    rows = defaultdict(dict)
    failed = []
    for null, rate_of in columns.items():
        for (name, kind), rate in rate_of.items():
            rows[name] |= {
                "procedure": name,
                "share that": "cover" if "coverage" in kind else "reject",
                null: rate,
            }
            low, high = LIMITS.get(kind, (0, 1))
            if not low <= rate <= high:
                failed.append(f"{name}, {null}: {rate:.3f}")
    print(
        tabulate(rows.values(), headers="keys", floatfmt=".3f", tablefmt="github"), "\n", flush=True
    )
    return failed


def circuit_tests(options, random):
    """Show the tables of structure and function, and return what failed."""
    edges = pl.read_parquet(options.reference / "edges.parquet").with_columns(port=pl.lit("joint"))
    nulls = {}
    for (model,), part in edges.partition_by("model", as_dict=True).items():
        index = overlaps(part, ["draw", "condition"]).jaccard()
        nulls[model] = rates(
            lambda seed, index=index: structure(shuffled(index, random), seed), options.n_trials
        )
    nulls["draw effect"] = rates(
        lambda seed: structure(simulated_overlaps(random), seed), options.n_trials
    )
    failed = show(nulls)

    settings = {name: (accuracies, (0.05, 0.03)) for name, accuracies in ACCURACIES.items()}
    settings["noisy"] = (ACCURACIES["like 160m"], (0.12, 0.12))
    failed += show(
        {
            name: rates(
                lambda seed, s=s: function(simulated_results(*s, random), seed), options.n_trials
            )
            for name, s in settings.items()
        }
    )
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path, help="the folder of published tables")
    parser.add_argument("--runs", dest="n_trials", type=int, default=2000, help="how many trials")
    parser.add_argument("--general-only", action="store_true", help="only the general verbs")
    options = parser.parse_args()

    failed = [] if options.general_only else circuit_tests(options, np.random.default_rng(0))
    failed += show({"draw effect": general(options.n_trials, np.random.default_rng(0))})
    sys.exit("\n".join(["Outside the limits:", *failed]) if failed else 0)


if __name__ == "__main__":
    main()
