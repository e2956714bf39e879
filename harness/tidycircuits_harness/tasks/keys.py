"""The keys of a task file's rows: its conditions, and the draws and splits it has or is given."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, product
from typing import Any

from tidycircuits_harness.study.task import Task
from tidycircuits_harness.tasks.columns import TaskTable
from tidycircuits_harness.tasks.dealing import Twins, deal, related_rows
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.reading.cells import bare_label
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.tables import PROMPTS, TEXT, WHOLE
from tidycircuits_schemas.tables.checks import Place

_SPLIT_NAMES = {"training": "train", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "dev"), "validation")


def read_conditions(
    file: TaskTable, task: Task
) -> tuple[list[str], dict[str, dict[str, Any]], list[str]]:
    """Each row's condition, each condition's factors, and the columns that are left unread.

    A factor is any column with one value in each condition.
    """
    own = [file.roles["condition"]] if "condition" in file.roles else []
    names = [plain(name) for name in task.condition_columns or own]
    for name in names:
        if name not in (*own, *file.unused):
            hint = suggest(name, [*own, *file.unused]) if own or file.unused else "it has none"
            raise InputError(f"{file.path}: no column {name!r} for condition_columns; {hint}")
    parts = list(zip(*(file.filled(name, file.typed(name)) for name in names), strict=True))
    labels = ["/".join(part) for part in parts] or ["all"] * len(file.cells)
    if len(set(parts)) > len(set(labels)):
        raise InputError(
            f"{file.path}: a '/' in {' or '.join(names)} gives two conditions one label"
        )
    _check_spelling(labels, task.conditions or [], file.place)
    factors: dict[str, dict[str, Any]] = {label: {} for label in labels}
    ignored = []
    for name in file.unused:
        if names and name != "condition" and (values := _factor(file, name, labels)):
            for label, value in values.items():
                factors[label][name] = value
        else:
            ignored.append(name)
    return labels, factors, ignored


def _factor(file: TaskTable, name: str, labels: list[str]) -> dict[str, Any]:
    """Each condition's value of a column; nothing if one has several, or they are no labels."""
    try:
        found = set(zip(labels, file.typed(name, WHOLE if name == "rank" else TEXT), strict=True))
    except InputError:
        return {}
    if len(found) > len(set(labels)):
        return {}
    return {label: value for label, value in found if value is not None}


def _check_spelling(labels: list[str], listed: list[str], place: Place) -> None:
    """Labels such as `low` and `Low.` are two conditions only if the study lists both."""
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        spelling = bare_label(label)
        if (other := seen.setdefault(spelling, label)) != label and not {other, label} <= {*listed}:
            raise InputError(
                f"{place(labels.index(label))}: the condition {label!r} is nearly {other!r}; spell "
                "them alike, or list both under conditions if they differ"
            )


def given_keys(file: TaskTable) -> dict[str, list[Any]]:
    keys = {}
    for role, type in (("draw", WHOLE), ("split", TEXT), ("prompt", WHOLE)):
        if (name := file.roles.get(role)) and set(values := file.typed(name, type)) != {None}:
            keys[role] = file.filled(name, values)
    if "split" in keys:
        spelt = {name: plain(name).strip("_") for name in set(keys["split"])}
        keys["split"] = [_SPLIT_NAMES.get(spelt[name], spelt[name]) for name in keys["split"]]
    return keys


def made_keys(
    given: dict[str, list[Any]], twins: Sequence[Twins], task: Task
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The key columns that the file lacks, and the settings that decided them.

    Rows that were dealt are numbered in their shuffled order, so that the first so many of a split
    are a random sample of it.
    """
    for key, name in (("n_draws", "draw"), ("shares", "split")):
        if key in task.model_fields_set and name in given:
            raise InputError(f"{key} is given, but {task.prompts} has a {name} column of its own")
    made, settings, order = _dealt(given, twins, task)
    if "prompt" not in given:
        sets = list(zip(*((given | made)[name] for name in PROMPTS.unit), strict=True))
        numbers: defaultdict[object, Iterator[int]] = defaultdict(count)
        made["prompt"] = [n for _, n in sorted((i, next(numbers[sets[i]])) for i in order)]
    return made, settings


def _dealt(
    given: dict[str, list[Any]], twins: Sequence[Twins], task: Task
) -> tuple[dict[str, list[Any]], dict[str, Any], Sequence[int]]:
    """The lacking draws and splits, their settings, and the rows in their new order."""
    rows = range(len(twins))
    if "draw" in given and "split" in given:
        return {}, {}, rows
    strata = list(zip(*(given[name] for name in PROMPTS.unit if name in given), strict=True))
    groups = related_rows(twins, strata, task.seed)
    settings: dict[str, Any] = {"seed": task.seed}
    n_draws, shares = 1, {"": 1.0}
    if "split" not in given:  # validation comes last, so that a few rows go to train and test
        shares = {s: x for s in ("train", "test", "validation") if (x := getattr(task.shares, s))}
        settings["shares"] = shares
    if "draw" not in given:
        sizes = Counter(stratum for group in groups for stratum in {strata[i] for i in group})
        settings["n_draws"] = n_draws = _n_draws(task, sizes, least=min(2, len(shares)))
    hands = {(draw, s): shares[s] for s, draw in product(shares, range(1, n_draws + 1))}
    dealt = deal(groups, strata, hands)
    made: dict[str, list[Any]] = {
        "draw": [dealt[i][0] for i in rows],
        "split": [dealt[i][1] for i in rows],
    }
    lacking = {name: values for name, values in made.items() if name not in given}
    return lacking, settings, [i for group in groups for i in group]


def _n_draws(task: Task, sizes: Counter[tuple[Any, ...]], least: int) -> int:
    """As asked for, or else three, or as many as can have `least` unrelated prompts each."""
    fewest, stratum = min((n, stratum) for stratum, n in sizes.items())
    most = max(1, fewest // least)
    n_draws = task.n_draws or max([min(3, most), *(task.draws or [])])
    if n_draws > most:
        raise InputError(
            f"{task.prompts} has {fewest} unrelated prompts of {', '.join(stratum)}, which are too "
            f"few for {n_draws} draws"
        )
    return n_draws
