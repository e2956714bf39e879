"""The commands that print results."""

import inspect
import logging
import sys
from argparse import SUPPRESS, Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidycircuits_cli.flags import add_flag, add_flags_of
from tidycircuits_cli.printing import FORMATS, print_rows
from tidycircuits_cli.registry import Commands

if TYPE_CHECKING:
    from tidycircuits.questions.question import Question

_FEW_ANALYSES = 3  # the help of a flag names its analyses if it has no more than these


def analyze(
    store: Path, analysis: str, format: str, output: Path | None = None, **options: Any
) -> None:
    """print one analysis of a store"""
    import tidycircuits as tc
    from tidycircuits.questions.catalogue import catalogue

    if analysis == "list":
        print_rows(catalogue(), format, output)
        return
    opened = tc.open(store)
    with _notes_on_stderr():
        rows = tc.analyze(opened, analysis, **options)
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
    commands.add(analyze, "lsc verdict --margin 0.03", flags=_analyze_flags)
    example = "--gap 0.02 --pair-sd 0.02 --disagreement 0.1"
    commands.add(power, example, store=False, flags=_power_flags)
    commands.add(status, "lsc")


def _analyze_flags(sub: ArgumentParser) -> None:
    """The flags of all analyses, since a flag may come before the name of the analysis."""
    from tidycircuits.questions.catalogue import ANALYSES, KINDS, analyses_taking

    sub.usage = "tidycircuits analyze STORE ANALYSIS [FLAG ...]"
    sub.add_argument(
        "analysis",
        metavar="ANALYSIS",
        help="such as verdict, jaccard or transfer; `list` names all",
    )
    _output_flags(sub)
    _fdr_flag(sub)
    shared = sub.add_argument_group("flags of several kinds of analysis")
    groups = {kind: sub.add_argument_group(f"flags of the kind {kind}") for kind in KINDS}
    kind_of = {question.name: kind for kind, questions in KINDS.items() for question in questions}
    for name in dict.fromkeys(name for question in ANALYSES.values() for name in question.options):
        uses = analyses_taking(name)
        kind, *other_kinds = {kind_of[analysis] for analysis in uses}
        note = f"for {', '.join(uses)}" if len(uses) <= _FEW_ANALYSES else None
        add_flag(shared if other_kinds else groups[kind], list(uses.values()), note=note)
    sub.add_argument_group("help", conflict_handler="resolve").add_argument(
        "-h",
        "--help",
        action=_AnalysisHelp,
        nargs=0,
        help="show this; after STORE ANALYSIS, explain that analysis, its flags and their defaults",
    )


class _AnalysisHelp(Action):
    """The help of the analysis that has been named, or else that of the whole command."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: Any, **__: Any) -> None:
        from tidycircuits.questions.catalogue import ANALYSES

        question = ANALYSES.get(getattr(namespace, "analysis", None) or "")
        if question:
            _parser_of(question).print_help()
        else:
            parser.print_help()
        parser.exit()


def _parser_of(question: "Question") -> ArgumentParser:
    """A parser that is only for its help: the verb's docstring, and the analysis's own flags."""
    verb = f"In Python, this is tidycircuits.{question.verb.__name__}:"
    parser = ArgumentParser(
        usage=f"tidycircuits analyze STORE {question.name} [FLAG ...]",
        description=f"{question.asks}\n\n{verb}\n\n{inspect.getdoc(question.verb) or ''}",
        formatter_class=RawDescriptionHelpFormatter,
        argument_default=SUPPRESS,
        add_help=False,
    )
    for option in question.options.values():
        add_flag(parser, [option])
    if not question.returns_data:
        _fdr_flag(parser)
    _output_flags(parser)
    return parser


def _power_flags(sub: ArgumentParser) -> None:
    import tidycircuits as tc

    sub.description = f"{sub.description}\n\n{inspect.getdoc(tc.power)}"
    sub.usage = "tidycircuits power [FLAG ...]"
    _output_flags(sub)
    add_flags_of(sub, tc.power, without=["by"])  # which divides a pilot, and here there is none


def _fdr_flag(sub: ArgumentParser) -> None:
    sub.add_argument("--fdr", action="store_true", help="add Benjamini-Hochberg p-values, per term")


def _output_flags(sub: ArgumentParser) -> None:
    sub.add_argument("--format", choices=FORMATS, default="table")
    sub.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="save as .csv, .parquet, .md or .tex; edges also as .json or .pt",
    )


@contextmanager
def _notes_on_stderr() -> Iterator[None]:
    """Print what the analysis logs, such as that a flag does nothing."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("tidycircuits: note: %(message)s"))
    logger = logging.getLogger("tidycircuits")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
