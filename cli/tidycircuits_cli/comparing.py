"""The commands that go from files of prompts to an answer."""

import sys
import textwrap
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tidycircuits_cli.registry import PAIRS, Commands, reading_flags, run_flags, title_flags
from tidycircuits_cli.studies import harness
from tidycircuits_data import demo_prompts

_OF_DEMO = (
    "Two conditions ask for a verb that agrees with its subject, which is people or things. The "
    "third asks for the next word of a list that is being repeated."
)
_INDENTED = textwrap.TextWrapper(
    100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
)


def compare(
    files: list[Path], model: list[str], store: Path, output: Path | None = None, **options: Any
) -> None:
    """find each condition's circuit in files of prompts, and say whether and where they differ"""
    import tidycircuits as tc
    from tidycircuits.io.exporting import check_writable

    output = output or store / "report.html"
    check_writable(output)
    if "columns" in options:
        options["columns"] = dict(options["columns"])
    if "slurm" in options:
        options["slurm"] = {key: _number_or_text(value) for key, value in options["slurm"]}
    opened = tc.open(harness().compare(files, model, store, **options))

    paragraphs = [paragraph.splitlines() for paragraph in tc.summary(opened).split("\n\n")]
    for headline, *lines in paragraphs:
        print(f"\n{headline}")
        for line in lines:
            print(_INDENTED.fill(line))
    sys.stdout.flush()
    tc.write_report(opened, output)
    print(f"\nWrote {output}", file=sys.stderr)


def demo(store: Path, **options: Any) -> None:
    """compare three kinds of prompt on Pythia-70m, and write the report"""
    options |= {"title": "Agreement and copying in Pythia-70m", "description": _OF_DEMO}
    compare([demo_prompts()], ["pythia-70m"], store, **options)


def _number_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add(commands: Commands) -> None:
    example = "prompts.csv --model gpt2 --condition number --store runs/mine"
    commands.add(compare, example, store=False, flags=_compare_flags)

    sub = commands.add(demo, "--store runs/demo", store=False)
    sub.add_argument(
        "--store", metavar="DIR", type=Path, default=Path("runs/demo"), help="default: runs/demo"
    )
    run_flags(sub)


def _compare_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        type=Path,
        help="with the columns clean, corrupt, answer and, if there is one, wrong",
    )
    sub.add_argument(
        "--model",
        required=True,
        action="append",
        help="a name on the hub, or a folder; repeat the flag to compare checkpoints, in order",
    )
    sub.add_argument("--store", metavar="DIR", type=Path, required=True, help="where to write")
    sub.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="the report (default: DIR/report.html)"
    )

    title_flags(sub)

    design = sub.add_argument_group("what is compared")
    design.add_argument(
        "--condition",
        metavar="COLUMN",
        action="append",
        help="default: the column condition, or with several files each file's name",
    )
    design.add_argument(
        "--twins", metavar="COLUMN", nargs="+", help="of corrupt prompts; each is a condition"
    )
    design.add_argument("--group", metavar="COLUMN", help="of templates or matched sets")
    design.add_argument(
        "--prompts", dest="most_prompts", metavar="N", type=int, help="most rows a condition"
    )
    design.add_argument("--seed", metavar="N", type=int, help="of the folds (default: 0)")

    circuits = sub.add_argument_group("circuits")
    circuits.add_argument("--method", help="eap-ig (default), or nested: better, and slower")
    circuits.add_argument(
        "--metric", help="logit_diff (default), prob_diff, or kl (default without wrong answers)"
    )
    circuits.add_argument(
        "--faithfulness", metavar="X", type=float, help="that chooses their size (default: 0.85)"
    )
    circuits.add_argument("--ports", choices=["joint", "split"], help="of a head (default: joint)")

    reading = sub.add_argument_group("reading the files")
    reading_flags(reading)
    reading.add_argument("--no-bos", dest="bos", action="store_false", help="add no BOS token")

    run_flags(sub)
    any_pairs: dict[str, Any] = PAIRS | {"nargs": "*"}
    sub.add_argument(
        "--slurm",
        **any_pairs,
        metavar="KEY=VALUE",
        help="run on Slurm, with these keys of [slurm], as in gpus=1",
    )
