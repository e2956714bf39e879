"""How often `compare` is wrong, on three tasks of Pythia-70m where the truth is known.

    ./run python benchmarks/comparison_calibration.py WORK_FOLDER [PART ...]

halves     deals one condition's stored scores into two, 2,000 times for each design
stand-in   the crossover's interval, where a circuit's result is the sum of its edges' scores
runs       40 whole comparisons of random halves, from fresh prompts

A stopped run resumes. It fails if the 99% interval of a rate lies outside that rate's range.
"""

import argparse
import sys
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binomtest
from tabulate import tabulate

import tidycircuits as tc
from small_tasks import TASKS, TEMPLATES, prompts
from tidycircuits.verbs.comparison.scores import in_top
from tidycircuits.verbs.comparison.structure import tested_pair
from tidycircuits_schemas.kinds import differences

N_PROMPTS = 150  # a condition
PER_TEMPLATE = 2 * N_PROMPTS // len(TEMPLATES)
N_FOLDS = 5
FOLDS = np.arange(N_PROMPTS) % N_FOLDS
N_PERMUTATIONS = 199
SIZE = 100  # of the stand-in's circuits
AT_MOST_7 = (0, 0.07)
STUDY = """
models = ["pythia-70m"]
task = { prompts = "pool.csv", group = "template" }
discovery = [{ method = "eap-ig", integrate = "inputs-mib", per_prompt = true, size = 100 }]
"""
failures = []


def rate(name, events, limits=None):
    """In percent, with its 99% interval."""
    low, high = binomtest(int(np.sum(events)), len(events)).proportion_ci(0.99)
    if limits and (high < limits[0] or low > limits[1]):
        failures.append(name)
    return f"{100 * np.mean(events):.1f} ({100 * low:.1f} to {100 * high:.1f})"


def show(title, rows):
    print(f"\n{title}\n{tabulate(rows, 'keys', 'github', floatfmt='.3f')}", flush=True)


def scored_pool(work):
    """Each task's prompts as one condition, with their templates as units."""
    from tidycircuits_harness import extract

    tasks = [prompts(task, PER_TEMPLATE, 0).with_columns(condition=pl.lit(task)) for task in TASKS]
    pl.concat(tasks).with_columns(draw=1, split=pl.lit("train")).write_csv(work / "pool.csv")
    (work / "pool.toml").write_text(STUDY)
    extract(work / "pool.toml", work / "pool", progress=False)
    return tc.open(work / "pool")


def vectors(rows):
    return np.stack(rows["vector"].to_numpy())


def halves(work, n_deals=2000):
    store = scored_pool(work)
    designs = {  # the counts of what is dealt, and whether the test takes templates as its units
        "150 and 150 prompts": (150, 150, "prompt", False),
        "120 and 30 prompts": (120, 30, "prompt", False),
        "10 and 10 templates": (10, 10, "unit", True),
        "14 and 6 templates": (14, 6, "unit", True),
        "10 and 10 templates, not named": (10, 10, "unit", False),
    }
    table = []
    for task, (name, (n_a, n_b, dealt, named)) in product(TASKS, designs.items()):
        rows = store.prompt_scores.filter(condition=task)
        shares = differences.shares_of(vectors(rows), rows["total"].to_numpy())
        labels = rows[dealt].to_numpy().astype(str)
        rows = rows if named else rows.with_columns(unit=pl.col("prompt").cast(pl.String))
        units = rows["unit"].to_numpy().astype(str)
        is_valid = named or dealt == "prompt"
        random = np.random.default_rng(0)
        found = []
        for seed in range(n_deals if is_valid else n_deals // 10):
            order = random.permutation(np.unique(labels))
            in_a, in_b = np.isin(labels, order[:n_a]), np.isin(labels, order[n_a : n_a + n_b])
            sides = [differences.UnitScores.of(shares[side], units[side]) for side in (in_a, in_b)]
            found.append(findings(*sides, seed))
            if seed == 0:
                dealt_rows = rows.with_columns(condition=np.where(in_a, "a", "b"))
                check_against_verbs(dealt_rows.filter(in_a | in_b), store.prompt_edges, found[0])
        rejected, any_edge = (np.array(found) <= 0.05).T
        limits = ((0.03, 0.07), AT_MOST_7) if is_valid else (None, None)
        row = {"task": task, "design": name}
        row["structure rejects"] = rate(f"{task}, {name}: structure", rejected, limits[0])
        row["any edge differs"] = rate(f"{task}, {name}: edges", any_edge, limits[1])
        table.append(row)
    show("Random halves, in percent", table)


def findings(a, b, seed):
    """The p-value of structure and the least adjusted one of an edge, without the verbs' rows."""
    both, _ = tested_pair(a, b, differences.N_TESTED)
    t = both.moments(both.labellings(N_PERMUTATIONS, np.random.default_rng(seed))).t
    of_edges = differences.benjamini_hochberg(differences.edge_p_values(t))
    return differences.overall_p_value(t), of_edges.min()


def check_against_verbs(rows, edges, found):
    structure = tc.score_structure(rows, edges, n_permutations=N_PERMUTATIONS)
    by_edge = tc.edge_differences(rows, edges, n_permutations=N_PERMUTATIONS)
    assert np.allclose(found, [structure["p_value"].item(), by_edge["p_adjusted"].min()])


def stand_in(work, n_runs=500):
    """Prompts are drawn with replacement from a pool, in which the true crossover is known."""
    store = scored_pool(work)
    pools = {task: vectors(store.prompt_scores.filter(condition=task)) for task in TASKS}
    pairs = {f"{a} and {b}": (pools[a], pools[b]) for a, b in combinations(TASKS, 2)}
    pairs["halves of copying"] = pools["copying"], pools["copying"]
    mixed = np.concatenate([pools["agreement"], pools["copying"][:N_PROMPTS]])
    pairs["agreement, and it with a third of copying"] = pools["agreement"], mixed
    table = []
    for name, pair in pairs.items():
        random = np.random.default_rng(0)
        truth = true_crossover(pair, random)
        bounds = np.array([stand_in_bounds(pair, random) for _ in range(n_runs)])
        table.append({"conditions": name, "crossover": truth} | misses(name, *bounds.T, truth))
    show("The 90% interval on the additive stand-in, in percent", table)


def true_crossover(pools, random, n_draws=5000):
    """The mean over fresh folds, of which each gives one circuit a condition."""
    fold = N_PROMPTS // N_FOLDS
    counts = [random.multinomial(fold, [1 / len(pool)] * len(pool), n_draws) for pool in pools]
    a, b = (in_top(n @ pool, SIZE).mean(0) for n, pool in zip(counts, pools, strict=True))
    on_a, on_b = (pool.mean(0) / pool.mean(0).sum() for pool in pools)
    return float((a - b) @ (on_a - on_b) / 2)


def stand_in_bounds(pools, random):
    sample = {name: random.choice(pool, N_PROMPTS) for name, pool in zip("ab", pools, strict=True)}
    parts = []
    for draw, (test_condition, scores) in product(range(N_FOLDS), sample.items()):
        unseen = np.flatnonzero(draw != FOLDS)
        results = {("full", None, None): scores.sum(1), ("empty", None, None): 0 * scores.sum(1)}
        for condition, own in sample.items():
            keep = in_top(own[draw == FOLDS].mean(0), SIZE)
            results["discovered", condition, draw] = scores @ keep
        for circuit, values in results.items():
            columns = dict(zip(["kind", "condition", "draw"], circuit, strict=True))
            columns |= {"model": "sums", "test_condition": test_condition, "test_draw": draw}
            parts.append(pl.DataFrame({"prompt": unseen, "logit_diff": values[unseen]} | columns))
    outcomes = pl.concat(parts, how="vertical_relaxed")
    metrics = outcomes.group_by(pl.exclude("prompt", "logit_diff")).agg(
        metric=pl.lit("logit_diff"), value=pl.mean("logit_diff"), n=pl.len()
    )
    given = {"outcomes": outcomes, "prompts": prompts_in_folds(), "metric": "faithfulness"}
    pair = tc.pair_verdicts(None, metrics, **given)
    return pair.select("conf_low", "conf_high").row(0)


@cache
def prompts_in_folds():
    return pl.DataFrame(
        {"condition": condition, "draw": draw, "split": "train" if fold == draw else "test"}
        | {"prompt": prompt, "clean": [ord(condition), prompt], "corrupt": [0, 0]}
        for condition, draw, (prompt, fold) in product("ab", range(N_FOLDS), enumerate(FOLDS))
    )


def misses(name, low, high, truth):
    return {
        "half width": float(np.mean(high - low) / 2),
        "lies above": rate(f"{name}: above", low > truth, AT_MOST_7),
        "lies below": rate(f"{name}: below", high < truth, AT_MOST_7),
    }


def runs(work, n_runs=40):
    from tidycircuits_harness import compare, comparison

    comparison._MULTIPLES = [1.0]  # other sizes are half the work, and no part of the verdict
    rows = []
    for seed in range(n_runs):
        task = list(TASKS)[seed % len(TASKS)]
        file = work / f"halves-{seed}.csv"
        halved = prompts(task, PER_TEMPLATE, 1 + seed).drop("template")
        halved.with_columns(condition=pl.Series(["a", "b"] * N_PROMPTS)).write_csv(file)
        store = tc.open(compare(file, "pythia-70m", file.with_suffix(""), progress=False))
        row = tc.analyze(store, "pair-verdicts").row(0, named=True)
        rows.append({"task": task, "size": store.choices["size"].item()})
        rows[-1] |= {key: row[key] for key in ("verdict", "equivalent", "conf_low", "conf_high")}
        print(seed, rows[-1], flush=True)

    done = pl.DataFrame(rows)
    show("Whole runs", done.group_by("task", "verdict").len().sort("task", "verdict").to_dicts())
    if "genuine" in done["verdict"]:
        failures.append("a run is genuine")
    row = {"equivalent": rate("runs: equivalent", done["equivalent"].to_numpy(), (0.8, 1))}
    row |= misses("runs", *done["conf_low", "conf_high"].to_numpy().T, 0)
    show("Their 90% intervals, in percent", [row])


PARTS = {"halves": halves, "stand-in": stand_in, "runs": runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        PARTS[part](options.work)
    if failures:
        sys.exit(f"Missed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
