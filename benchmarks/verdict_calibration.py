"""How often the verdict is wrong, and how well `power` foretells it, on studies with a known truth.

    PYTHONPATH=tests python benchmarks/verdict_calibration.py [PART ...]

The parts are designs, errors, skew, chances and power.
Fails if a verdict at the margin is wrong in over 7% of runs, or another stated rate is missed.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
from tabulate import tabulate

import simulated_studies as sim
import tidycircuits as tc
from simulated_studies import Simulation, finding, level
from tidycircuits.verbs.verdict.pairs import interchangeable

MOST_ERRORS = 0.07
MIXED_LEVELS = [0.5, 0.99, 0.25, 0.9]
failures = []


def require(holds, what):
    if not holds:
        failures.append(what)


def show(title, rows, headers):
    print(f"\n{title}\n{tabulate(rows, headers, 'github', floatfmt='.1f')}", flush=True)


def designs(n_runs=400):
    """Through `tc.verdict`, under both rules."""
    shared = Simulation(sim.AT_THE_MARGIN, 6, agreement=0.5, one_test_set=True)
    never = (0, 0)
    errors = (0, MOST_ERRORS)
    always = (0.95, 1)
    cases = {  # the study, and the range of its rates of equivalence and of `genuine`
        "one failure, 3 draws": (Simulation(sim.ONE_FAILURE, 3), never, (0, 1)),
        "one failure, 10 draws": (Simulation(sim.ONE_FAILURE, 10), never, always),
        "one hard condition": (Simulation(sim.ONE_HARD_CONDITION, 10), never, always),
        "one noisy condition": (Simulation(sim.ONE_NOISY_CONDITION, 3), errors, errors),
        "one impossible condition": (Simulation(sim.ONE_IMPOSSIBLE_CONDITION, 10), never, never),
        "two-way, at chance": (Simulation(level(3, 0.5), 10, two_way=True), never, never),
        "a feeble model": (Simulation(sim.FEEBLE_MODEL, 3, model=0.04), never, never),
        "one prompt a set": (Simulation(level(5, 1.0), 3, 1), never, never),
        "one better circuit": (Simulation(sim.ONE_BETTER_CIRCUIT, 10), always, never),
        "one test set": (shared, errors, errors),
    }
    rows = []
    for name, (study, *ranges) in cases.items():
        verdicts = study.verdicts(n_runs, structure=False)
        rates = [verdicts[column].mean() for column in ("equivalent", "genuine")]
        by_mean = study.verdicts(n_runs // 4, rule="mean")["verdict"] == "phantom"
        rows.append([name, 100 * by_mean.mean(), *(100 * rate for rate in rates)])
        for rate, (low, high) in zip(rates, ranges, strict=True):
            require(low <= rate <= high, f"{name}: {rate}")

    random = np.random.default_rng(0)
    study = Simulation(sim.AT_THE_MARGIN, 10)
    runs = [study.answers(random) for _ in range(10 * n_runs)]
    for name, looks, stated in (
        ("a look after each draw from 3 to 10", range(3, 11), False),
        ("looks stated as 3, 5 and 10", (3, 5, 10), True),
    ):
        findings = [sim.stopped(study, answers, list(looks), stated=stated) for answers in runs]
        rates = [findings.count(term) / len(findings) for term in ("equivalence", "genuine")]
        rows.append([name, None, *(100 * rate for rate in rates)])
        require(not stated or max(rates) <= MOST_ERRORS, f"{name}: {rates}")
    show("Designs, % of runs", rows, ["", "mean rule: phantom", "equivalent", "genuine"])


def at_the_margin(k, margin, levels):
    """For each level of own accuracies, the truths at which each error is likeliest."""
    for own in (np.resize(accuracies, k) for accuracies in levels):
        one_pair = np.tile(own, (k, 1))
        every_pair = np.tile(own, (k, 1)) - margin * (1 - np.eye(k))
        one_pair[0, 1] -= 2 * margin  # a crossover at the margin, all of it on one condition
        yield one_pair
        yield every_pair


def wrong_rates(study, with_outcomes, n_runs, seed):
    """How often equivalence, `genuine` and interchangeability are found."""
    random = np.random.default_rng(seed)
    wrong = []
    for _ in range(n_runs):
        pairs, bar = study.judged(study.answers(random), with_outcomes=with_outcomes)
        result = finding(pairs)
        wrong.append([result == "equivalence", result == "genuine", interchangeable(pairs, bar)])
    return np.array(wrong, dtype=bool).mean(0)


def most_wrong(k, n_draws, n_prompts, noises):
    """The highest of those rates. Other conditions do not change a pair's interval, so two get the
    most scrutiny: every level is screened, and the worst cases are measured anew."""
    margin = 0.05 if n_prompts > 100 else 0.1
    levels = [0.25, 0.6, 0.95, 1.0, MIXED_LEVELS] if k == 2 else [1.0, MIXED_LEVELS]
    # Every circuit is faithful to a model of accuracy 0.3, so no error is spared by that test.
    studies = [
        Simulation(means, n_draws, n_prompts, 0.3, **noise, options={"margin": margin})
        for means, noise in product(at_the_margin(k, margin, levels), noises)
    ]
    if k > 2:
        return np.max([wrong_rates(study, True, 1000, seed=1) for study in studies], axis=0)
    cases = list(product(studies, (True, False)))
    screened = np.array([wrong_rates(*case, 400, seed=0) for case in cases])
    worst = np.unique(np.argsort(screened, axis=0, kind="stable")[-2:])
    return np.max([wrong_rates(*cases[i], 4000, seed=1) for i in worst], axis=0)


def errors():
    rows = []
    for k, n_draws in product((2, 5, 8), (2, 3, 5, 10)):
        rows.append([k, n_draws])
        unequal = {"noise": np.resize([0.1, 0.3, 0.0], k), "agreement": 0.6}
        for n_prompts in (20, 225):
            worst = most_wrong(k, n_draws, n_prompts, [{}, unequal] if k == 2 else [unequal])
            rows[-1] += (100 * worst).tolist()
            require(worst.max() <= MOST_ERRORS, f"{k} by {n_draws}, {n_prompts} prompts: {worst}")
        print(np.round(rows[-1], 1), file=sys.stderr, flush=True)
    names = ["equivalent", "genuine", "interchangeable"]
    headers = [f"{name}, {n}" for n in (20, 225) for name in names]
    show("The most wrong findings at the margin, %", rows, ["conditions", "draws", *headers])


def skew():
    """Where the interval gives out: at the ceiling, one condition's circuits now and then fail."""
    rows = []
    for noise, n_draws in product((0.5, 0.8), (3, 10)):
        worst = most_wrong(2, n_draws, 225, [{"noise": np.array([0.0, noise])}])
        rows.append([noise, n_draws, *(100 * worst[:2])])
    show("The same with more noise, %", rows, ["probit SD", "draws", "equivalent", "genuine"])


def chances(n_runs=500):
    """Five conditions at an accuracy of 0.9, with no difference."""
    rows = []
    sizes = list(product((3, 5, 10), (50, 225)))
    for margin, noise in product((0.05, 0.1), (0.0, 0.1)):
        rows.append([str(margin), str(noise)])
        for n_draws, n_prompts in sizes:
            study = Simulation(level(5), n_draws, n_prompts, noise=noise)
            random = np.random.default_rng(0)
            runs = (study.judged(study.answers(random), margin=margin)[0] for _ in range(n_runs))
            rate = np.mean([finding(pairs) == "equivalence" for pairs in runs])
            rows[-1].append(f"{100 * rate:.0f}")
            if (margin, noise, n_draws, n_prompts) == (0.1, 0.0, 3, 225):
                require(rate >= 0.9, f"equivalence at 0.1: {rate}")
    headers = ["margin", "probit SD", *(f"{d} × {n}" for d, n in sizes)]
    print("\nEquivalence shown, %, by draws × prompts")
    print(tabulate(rows, headers, "github", disable_numparse=True), flush=True)


def power(n_runs=300):
    rows = [*on_simulated_studies(n_runs), *on_resamples(n_runs)]
    for name, term, foretold, real in rows:
        require(abs(foretold - real) <= 0.1, f"power, {name}, {term}: {foretold} against {real}")
    rows = [[name, term, 100 * foretold, 100 * real] for name, term, foretold, real in rows]
    show("Power, %", rows, ["", "", "foretold", "real"])


def on_simulated_studies(n_runs):
    random = np.random.default_rng(1)
    unequal = {"noise": np.array([0.15, 0.0, 0.05, 0.0, 0.1]), "agreement": 0.6}
    for name, study, term in (
        ("no difference", Simulation(level(5), 5, **unequal), "equivalence"),
        ("one weak pair", Simulation(level(5, cells={(0, 1): 0.84}), 10, **unequal), "equivalence"),
        ("one failure", Simulation(sim.ONE_FAILURE, 3, **unequal), "genuine"),
        ("one hard condition", Simulation(sim.ONE_HARD_CONDITION, 4, 100, **unequal), "genuine"),
    ):
        pilot = replace(study, n_draws=200, n_prompts=225)
        tables = pilot.tables(pilot.answers(random))
        design = {"n_draws": [study.n_draws], "n_prompts": [study.n_prompts]}
        foretold = tc.power(**tables, **design, n_simulations=2000).filter(term=term)
        runs = (study.judged(study.answers(random))[0] for _ in range(4 * n_runs))
        real = np.mean([finding(pairs) == term for pairs in runs])
        yield f"simulated, {name}", term, foretold["estimate"].item(), real


def on_resamples(n_runs):
    """The ten draws of `lsc`. Function resamples them, and structure takes subsets of them."""
    store = tc.open("lsc")
    random = np.random.default_rng(0)
    chosen = (pl.col("model") == "pythia-70m") & (pl.col("kind") == "full")
    chosen |= (
        (pl.col("threshold") == 0.0013) & (pl.col("seed") == 0) & (pl.col("kind") == "discovered")
    )
    usual = (pl.col("ablation") == "resample") & (pl.col("granularity") == "edge")
    usual &= pl.col("draw").is_null() | (pl.col("draw") == pl.col("test_draw"))
    edges = store.edges.filter(chosen)
    metrics = store.metrics.filter(chosen, usual, metric="accuracy")
    outcomes = store.outcomes.filter(chosen, usual)

    def resampled(rows, draws):
        """Each copy of a draw counts as a new one, with prompts of its own."""
        new = pl.DataFrame({"test_draw": draws, "new": range(len(draws))})
        rows = rows.join(new, "test_draw").with_columns(
            pl.col("^prompt$") + 1000 * pl.col("new"),
            draw=pl.when(pl.col("draw").is_not_null()).then("new"),
            test_draw="new",
        )
        return rows.drop("new")

    for n_draws, margin, term in (
        (3, 0.1, "equivalence"),
        (5, 0.07, "equivalence"),
        (10, 0.05, "equivalence"),
        (10, 0.065, "equivalence"),
        (5, 0.015, "genuine"),
        (10, 0.025, "genuine"),
    ):
        design = {"n_draws": [n_draws], "n_prompts": [225], "margin": margin}
        foretold = tc.power(None, metrics, outcomes, **design, n_simulations=2000).filter(term=term)
        real = []
        for _ in range(n_runs):
            draws = random.integers(1, 11, n_draws)
            tables = {"metrics": resampled(metrics, draws), "outcomes": resampled(outcomes, draws)}
            row = tc.verdict(edges.clear(), **tables, margin=margin).row(0, named=True)
            genuine = row["verdict"] == "genuine"
            real.append(genuine if term == "genuine" else not genuine and row["n_decided"] == 10)
        name = f"lsc, {n_draws} draws, margin {margin}"
        yield name, term, foretold["estimate"].item(), np.mean(real)

    for conditions, n_draws in (
        (["control", "high", "low", "medium", "very_high"], 2),
        (["control", "high", "very_high"], 4),
        (["high", "medium"], 6),
    ):
        some = edges.filter(pl.col("condition").is_in(conditions))
        foretold = tc.power(some, n_draws=[n_draws], n_simulations=2000).filter(term="structure")
        real = []
        for _ in range(n_runs):
            draws = random.choice(np.arange(1, 11), n_draws, replace=False).tolist()
            gap = tc.jaccard_gap(some.filter(pl.col("draw").is_in(draws))).filter(term="gap")
            real.append(gap["p_value"].item() <= 0.05)
        name = f"lsc, {len(conditions)} conditions, {n_draws} draws"
        yield name, "structure", foretold["estimate"].item(), np.mean(real)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (designs, errors, skew, chances, power)}
    for name in sys.argv[1:] or parts:
        parts[name]()
    if failures:
        sys.exit("\n".join(["Missed:", *failures]))
