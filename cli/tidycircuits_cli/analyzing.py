"""The commands that print results."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from tidycircuits_cli import abstraction, exchange, representation
from tidycircuits_cli.printing import FORMATS, print_rows
from tidycircuits_cli.registry import Commands
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED


def analyze(
    store: Path, analysis: str, format: str, output: Path | None = None, **options: Any
) -> None:
    """print one analysis of a store"""
    import tidycircuits as tc
    from tidycircuits.questions.catalogue import catalogue

    opened = None if analysis == "list" else tc.open(store)
    rows = tc.analyze(opened, analysis, **options) if opened else catalogue()
    print_rows(rows, format, output, opened)


def power(format: str, output: Path | None = None, **options: Any) -> None:
    """plan a study from stated noise; `analyze STORE power` takes it from a pilot"""
    import tidycircuits as tc

    print_rows(tc.power(**options), format, output)


def status(store: Path) -> None:
    """show what a store holds, and what is missing"""
    import tidycircuits as tc

    print(tc.status(tc.open(store)))


def add(commands: Commands) -> None:
    sub = commands.add(analyze, "lsc verdict --margin 0.03")
    sub.usage = "tidycircuits analyze STORE ANALYSIS [FLAG ...]"
    _result_flags(sub)
    _analyze_flags(sub)
    for module in (exchange, representation, abstraction):
        module.analyze_flags(sub)
    _result_flags(commands.add(power, "--gap 0.02 --pair-sd 0.02 --disagreement 0.1", store=False))
    commands.add(status, "lsc")


def _analyze_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "analysis",
        metavar="ANALYSIS",
        help="such as verdict, jaccard or transfer; `list` names all",
    )
    sub.add_argument("--as-published", action="store_true", help="use the paper's procedures")
    sub.add_argument("--fdr", action="store_true", help="add Benjamini-Hochberg p-values, per term")
    sub.add_argument(
        "--chance", type=float, help="the score of guessing (default: 0; two-way: 0.5)"
    )

    view = sub.add_argument_group("which circuits and results")
    view.add_argument("--kind", help="of circuit, for structure (default: discovered)")
    view.add_argument("--metric", help=f"{', '.join(METRIC_NAMED)} (default: accuracy)")
    view.add_argument("--ablation", help="resample (default), zero, mean_corrupt or mean_clean")
    view.add_argument("--granularity", help="edge (default) or source")
    view.add_argument("--split", help="test (default), validation or train")

    general = sub.add_argument_group("general verbs", "These name columns of the table.")
    general.add_argument(
        "--table", help="features (default), condition-pairs, pairs, or a stored one"
    )
    for name in ("value", "group", "block", "unit", "cluster", "strata", "order", "item"):
        general.add_argument(f"--{name}", metavar="COLUMN")
    for name in ("by", "x", "y", "values", "predictors", "factors"):
        general.add_argument(f"--{name}", metavar="COLUMN", nargs="+")
    general.add_argument("--levels", nargs=2, metavar=("LEVEL", "REFERENCE"), help="of --group")
    general.add_argument("--alternative", help="two-sided (default), greater or less")
    general.add_argument("--interval", help="for bootstrap: bca (default) or percentile")
    general.add_argument("--n-resamples", type=int, metavar="N", help="for bootstrap")
    general.add_argument("--one-way", action="store_true", help="for variance: each factor alone")

    rest = sub.add_argument_group("single analyses")
    rest.add_argument("--over", help="for combine: condition (default) or draw")
    rest.add_argument(
        "--at-least",
        type=_count_or_word,
        metavar="K",
        help="for combine: a number, all, majority or any",
    )
    rest.add_argument("--measure", help="for hubs: degree (default) or betweenness")
    rest.add_argument("--top", type=int, metavar="N", help="for hubs (default: 10)")
    rest.add_argument("--min-retention", type=float, metavar="X", help="for pareto (default: 0.8)")
    rest.add_argument("--max-kl", type=float, metavar="X", help="for pareto (default: 0.5)")
    rest.add_argument(
        "--size-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="for pareto"
    )


def _result_flags(sub: ArgumentParser) -> None:
    sub.add_argument("--format", choices=FORMATS, default="table")
    sub.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="save as .csv, .parquet, .md or .tex; edges also as .json or .pt",
    )
    sub.add_argument(
        "--margin", type=float, help="of equivalence (default: 0.05; in faithfulness, 0.1)"
    )
    sub.add_argument("--rule", help="of the verdict: pairwise (default) or mean")
    sub.add_argument(
        "--looks", type=int, nargs="+", metavar="N", help="numbers of draws at which you may stop"
    )
    sub.add_argument("--conf-level", type=float, metavar="X", help="of intervals (default: 0.95)")
    sub.add_argument("--seed", type=_seed, help="of any resampling (default: 0)")
    power = sub.add_argument_group("power", "See help(tidycircuits.power) for the noise model.")
    for name in ("n-conditions", "n-draws", "n-prompts"):
        power.add_argument(f"--{name}", type=int, nargs="+", metavar="N")
    noise = ("gap", "pair-sd", "advantage", "cell-sd", "circuit-sd", "condition-sd", "disagreement")
    for name in (*noise, "target"):
        power.add_argument(f"--{name}", type=float, metavar="X")
    power.add_argument("--n-simulations", type=int, metavar="N")


def _count_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)
