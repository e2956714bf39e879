"""The commands that move circuits and tables into and out of a store, and check it."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tidycircuits_cli.printing import print_written
from tidycircuits_cli.registry import PAIRS, Commands, replace_flag
from tidycircuits_schemas.errors import InputError, counted, first_few

_SELECTIONS = (
    "magnitude (default), signed (highest first), negated (lowest first) or greedy (by magnitude, "
    "back from the logits)"
)


def import_(store: Path, files: list[Path], **options: Any) -> None:
    """add circuits from other tools, or flat tables, to a store, which is created if need be"""
    import tidycircuits as tc
    from tidycircuits.io.importing.summary import in_words

    options["values"] = dict(options.get("values", []))
    for name in ("method", "variant"):
        if name in options:
            options["values"][name] = options.pop(name)
    options["columns"] = dict(options.get("columns", []))
    read = tc.import_files(store, files, **options)
    for row in read.to_dicts():
        print(in_words(row), file=sys.stdout if row["table"] else sys.stderr)
    if not read["store_changed"].any():
        print(f"Nothing new: {store} is unchanged")


def remove(store: Path, name: str | None = None, with_derived: bool = False, **part: Any) -> None:
    """drop a condition, draw, model or method, or take an import back"""
    import tidycircuits as tc
    from tidycircuits_schemas.tables.checks import describe

    where = dict(part.pop("where", []))
    if name is None:
        tc.remove_part(store, **part, where=where)
        print(f"Removed {describe(part | where)} from {store}, and all that was computed from it")
        return
    if part or where:
        raise InputError("an import is removed whole; give its name or the flags, and not both")
    tc.remove_import(store, name, with_derived=with_derived)
    print(f"Removed {name} from {store}")


def merge(store: Path, others: list[Path]) -> None:
    """add other stores' jobs to a store, keeping one version of each result"""
    import tidycircuits as tc

    counts = tc.merge_stores(store, others)
    for other, added, held, left_out in counts.rows():
        print(f"{other}: {counted(added, 'job')} added, {held} held already, {left_out} left out")
    if counts["left_out"].sum():
        print("Those left out differ from a version that was kept, or rest on one that does.")
    print(f"Next: run `tidycircuits extract` on {store}, for whatever its study still lacks")


def export(
    store: Path,
    table: str,
    output: Path,
    where: list[tuple[str, str]],
    mib: bool = False,
    mib_name: str | None = None,
) -> None:
    """write a table or a result, circuits for other tools, or a submission to MIB"""
    import tidycircuits as tc
    from tidycircuits.io.submission import still_needed

    if not (mib or mib_name):
        print_written(tc.export_table(store, table, output, where=dict(where)))
        return
    print_written(tc.export_mib(store, table, output, where=dict(where), mib_name=mib_name))
    if needed := still_needed(output):
        print(needed, file=sys.stderr)


def validate(store: Path) -> None:
    """read a whole store, and list its faults"""
    import tidycircuits as tc

    if faults := tc.validate(store):
        raise InputError("\n  ".join([f"{store} is not valid:", *first_few(faults, 20)]))
    print(f"{store} is valid")


def add(commands: Commands) -> None:
    example = "runs/mine circuits --model gpt2 --pattern '{condition}/{draw}.json' --top-k 500"
    commands.add(import_, example, flags=_import_flags)

    sub = commands.add(remove, "runs/mine --condition rare")
    sub.add_argument("name", metavar="IMPORT", nargs="?", help="as `status` lists it")
    sub.add_argument("--with-derived", action="store_true", help="also what was computed from it")
    part = sub.add_argument_group("or else what has all of these, and all computed from it")
    for name in ("model", "method", "condition", "draw"):
        part.add_argument(f"--{name}")
    part.add_argument("--where", **PAIRS, metavar="COLUMN=VALUE", help="as in size=200")

    sub = commands.add(merge, "runs/all runs/shard-1 runs/shard-2")
    sub.add_argument("others", metavar="OTHER", nargs="+", type=Path, help="a store to add")

    example = "runs/demo edges -o 'circuits/{condition}/{draw}.json'"
    commands.add(export, example, flags=_export_flags)
    commands.add(validate, "lsc")


def _export_flags(sub: ArgumentParser) -> None:
    from tidycircuits.io.formats.registry import circuit_endings, table_endings

    sub.add_argument("table", metavar="TABLE", help="such as edges or metrics, or an analysis")
    sub.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        required=True,
        help=f"ending in {table_endings()}; for circuits, in {circuit_endings()}",
    )
    sub.add_argument("--where", **PAIRS, default=[], metavar="COLUMN=VALUE", help="only these rows")
    sub.add_argument(
        "--mib", action="store_true", help="write scores or edges as MIB's folders, under FILE"
    )
    sub.add_argument(
        "--mib-name",
        metavar="TASK_MODEL",
        help="the same, where the store's labels are not MIB's: as in ioi_gpt2",
    )


def _import_flags(sub: ArgumentParser) -> None:
    from tidycircuits.io.formats.registry import imported_formats

    files = f"a file or a folder, of {imported_formats()}"
    sub.add_argument("files", metavar="FILE", nargs="+", type=Path, help=files)
    replace_flag(sub)

    labels = sub.add_argument_group("what the files do not say")
    for name in ("model", "condition", "draw", "method", "variant"):
        labels.add_argument(f"--{name}")
    labels.add_argument(
        "--set", dest="values", **PAIRS, metavar="COLUMN=VALUE", help="any other column"
    )
    labels.add_argument("--pattern", help="read columns from paths: '{condition}/{draw}.json'")
    labels.add_argument(
        "--shape",
        nargs=3,
        metavar=("LAYERS", "HEADS", "BLOCKS"),
        help="of a model that is not known by name; BLOCKS is serial, parallel or attention-only",
    )
    labels.add_argument(
        "--order",
        nargs="*",
        metavar="CONDITION",
        help="rank these conditions; with none listed, rank all by their numbers, as in step1000",
    )
    labels.add_argument("--distinct-labels", action="store_true", help="accept both Low and low")

    scores = sub.add_argument_group("files of scores", "Each size or threshold gives a circuit.")
    scores.add_argument(
        "--top-k", type=int, nargs="+", metavar="N", help="keep the N best edges or nodes"
    )
    scores.add_argument(
        "--threshold", type=float, nargs="+", metavar="T", help="keep those from T up"
    )
    scores.add_argument("--selection", metavar="RULE", help=_SELECTIONS)
    scores.add_argument("--negate", action="store_true", help="reverse their signs, as for a loss")
    scores.add_argument("--keep-dead-ends", action="store_true", help="default: prune them")
    scores.add_argument("--scores-only", action="store_true", help="select nothing")

    graphs = sub.add_argument_group("graphs")
    graphs.add_argument("--collapse-ports", action="store_true", help="join q, k and v")
    graphs.add_argument("--merge-positions", action="store_true", help="join token positions")
    graphs.add_argument(
        "--input-edges", help="for Edge-Pruning, where none is listed: all or listed"
    )
    graphs.add_argument("--kv-groups", type=int, metavar="G", help="for Edge-Pruning's Llama")

    tables = sub.add_argument_group("flat tables")
    tables.add_argument("--encoding", help="of CSV (default: UTF-8, UTF-16 or Windows-1252)")
    tables.add_argument("--table", metavar="NAME", help="default: told from the columns")
    tables.add_argument(
        "--column", dest="columns", **PAIRS, metavar="OURS=YOURS", help="as in src=Sender"
    )
