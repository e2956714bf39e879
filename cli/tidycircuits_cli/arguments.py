"""The commands and their flags."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from tidycircuits_cli import commands


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="tidycircuits",
        description="Find transformer circuits, and test whether they really differ.",
        epilog="Start with: tidycircuits demo",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=version("tidycircuits"))
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[..., None], example: str) -> ArgumentParser:
        """A flag that is not given is not passed, so that each default has one home."""
        name = run.__name__.rstrip("_")
        sub = subparsers.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            usage=f"tidycircuits {name} STORE ANALYSIS [FLAG ...]"
            if run is commands.analyze
            else None,
            epilog=f"example:\n  tidycircuits {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
            argument_default=SUPPRESS,
            allow_abbrev=False,
        )
        sub.set_defaults(run=run)
        if run not in (commands.demo, commands.extract, commands.power):
            sub.add_argument("store", metavar="STORE", type=Path, help="the store's folder")
        return sub

    demo = command(commands.demo, "--store runs/demo")
    demo.add_argument(
        "--store", metavar="DIR", type=Path, default=Path("runs/demo"), help="default: runs/demo"
    )
    _device_flags(demo)

    extract = command(commands.extract, "study.toml --store runs/mine")
    extract.add_argument("study", metavar="STUDY", help="a TOML file, or a built-in name")
    extract.add_argument("--store", metavar="DIR", type=Path, required=True, help="where to write")
    extract.add_argument("--dry-run", action="store_true", help="list jobs, memory and time only")
    _device_flags(extract)

    import_ = command(commands.import_, "runs/mine edges.csv --model pythia-70m")
    import_.add_argument("files", metavar="FILE", nargs="+", type=Path, help="CSV or Parquet")
    import_.add_argument("--table", metavar="NAME", help="default: told from the columns")
    for name in ("model", "condition", "draw"):
        import_.add_argument(f"--{name}", help=f"for files without a {name} column")
    for sub in (demo, extract, import_):
        sub.add_argument(
            "--replace",
            action="store_true",
            help="remove other data stored under the same keys, and all derived from them",
        )

    export = command(commands.export, "runs/demo edges -o edges.csv")
    export.add_argument("table", metavar="TABLE", help="such as edges, outcomes or metrics")
    report = command(commands.report, "runs/demo -o report.html")
    for sub, kinds in ((export, ".csv or .parquet"), (report, ".html")):
        sub.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help=kinds)

    report.add_argument("--figures", metavar="DIR", type=Path, help="also save each figure here")
    report.add_argument("--figure-format", choices=["svg", "pdf"], help="default: svg")

    analyze = command(commands.analyze, "runs/demo verdict --margin 0.03")
    _result_flags(analyze)
    _analyze_flags(analyze)
    _result_flags(command(commands.power, "--gap 0.02 --pair-sd 0.02 --disagreement 0.1"))
    command(commands.status, "runs/demo")
    command(commands.validate, "runs/demo")
    return root


def _device_flags(sub: ArgumentParser) -> None:
    sub.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    sub.add_argument("--chunk", metavar="N", type=int, help="most prompts computed at once")


def _analyze_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "analysis",
        metavar="ANALYSIS",
        help="such as verdict, jaccard or transfer; `list` names all",
    )
    sub.add_argument("--as-published", action="store_true", help="use the paper's procedures")
    sub.add_argument("--fdr", action="store_true", help="add Benjamini-Hochberg p-values, per term")
    sub.add_argument("--chance", type=float, help="accuracy by guessing (default: 0)")

    view = sub.add_argument_group("which circuits and results")
    view.add_argument("--kind", help="of circuit, for structure (default: discovered)")
    view.add_argument("--metric", help="accuracy (default), top5_accuracy, prob, kl or logit_diff")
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
    sub.add_argument("--format", choices=["table", "csv", "json"], default="table")
    sub.add_argument("--margin", type=float, help="of equivalence (default: 0.05 in accuracy)")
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
