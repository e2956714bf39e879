"""`compare`: from files of prompts to a study with folds, which is run like any other."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import tomli_w

from tidycircuits_harness.extraction import extract
from tidycircuits_harness.jobs.session import check_chunk
from tidycircuits_harness.running.devices import device_names
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.study.reading import checked_sections
from tidycircuits_harness.tasks.advice import advising_compare
from tidycircuits_harness.tasks.file_tokens import RULES
from tidycircuits_harness.tasks.prompts import Prompts, study_prompts
from tidycircuits_schemas.errors import InputError, argument_or_flag, option, suggest
from tidycircuits_schemas.reading.text import read_text
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key
from tidycircuits_schemas.store.folder import StoreLike, store_folder

STUDY_FILE = "study.toml"

FilePath = str | os.PathLike[str]
Document = dict[str, Any]

_FOLDS = 5
_MULTIPLES = [0.25, 0.5, 2.0, 4.0]  # of the chosen size, at which the verdict is shown too
_METHODS = ("eap-ig", "nested")
_METRICS = ("logit_diff", "prob_diff", "kl")
_HEADER = """# Written by `tidycircuits compare`. To change it or scale it up, edit it and run
#   tidycircuits extract study.toml --store .

"""


def compare(
    prompts: FilePath | Sequence[FilePath],
    model: FilePath,
    store: StoreLike,
    *,
    condition: str | Sequence[str] | None = None,
    group: str | None = None,
    most_prompts: int | None = None,
    method: Literal["eap-ig", "nested"] = "eap-ig",
    metric: Literal["logit_diff", "prob_diff", "kl"] | None = None,
    faithfulness: float = 0.85,
    ports: Literal["joint", "split"] = "joint",
    columns: Mapping[str, str] | None = None,
    drop: bool = False,
    spaces: Literal["check", "keep", "tidy"] = "check",
    bos: bool = True,
    seed: int = 0,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
    slurm: bool | Mapping[str, object] = False,
) -> Path:
    """Find and test each condition's circuit on one data set, and return the store's path.

    condition      the column, or columns, that name a row's condition; by default `condition`, or
                   with several files each file's name
    group          the column of templates or matched sets, which are then the unit of all tests
    most_prompts   of each condition
    method         finds the circuits; the tests of structure always use the scores of `eap-ig`
    metric         by default `logit_diff`, or `kl` if some row has no wrong answer
    faithfulness   that every condition's circuit must reach, which chooses their size
    drop           leaves out the rows that the tokenizer does not allow
    slurm          may also be the keys of a study's [slurm]

    `ports`, `columns`, `spaces`, `bos` and `seed` are as in a study, and the rest as in `extract`.
    The study is left in the store as study.toml. Repeating the call resumes it.
    """
    _check_choice("method", method, _METHODS)
    _check_choice("metric", metric or _METRICS[0], _METRICS)
    if not 0 < faithfulness < 1:
        raise InputError(f"{option('faithfulness', faithfulness)}: give a fraction such as 0.85")
    if most_prompts is not None and most_prompts < 1:
        named = argument_or_flag(option("most_prompts", most_prompts), f"--prompts {most_prompts}")
        raise InputError(f"{named}: give a whole number, from 1")
    if seed < 0:
        raise InputError(f"{option('seed', seed)}: give a whole number, from 0")
    check_chunk(chunk)
    if slurm is False:
        device_names(device)
    disk = DiskStore(store_folder(store), create=True, strict=False)

    task: Document = {"prompts": _paths(prompts), "folds": _FOLDS, "seed": seed}
    task |= {"scoring": "auto", "require_ability": True, "spaces": spaces, "bos": bos}
    optional = {
        "condition_columns": condition if isinstance(condition, str | None) else list(condition),
        "group": group,
        "most_prompts": most_prompts,
        "columns": dict(columns) if columns else None,
        "drop": list(RULES) if drop else None,
    }
    task |= {key: value for key, value in optional.items() if value is not None}
    document: Document = {"models": [_model_name(model)], "ports": ports, "task": task}
    if isinstance(slurm, Mapping):
        document["slurm"] = dict(slurm)

    with advising_compare():
        read = _read_prompts(checked_sections(document, Study))
        document["discovery"] = _discovery(method, _metric(metric, read), faithfulness)
        document["swaps"] = {"random": 3, "seed": seed}
        path = _saved(document, disk, replace)
        options: Document = {"device": device, "chunk": chunk, "progress": progress}
        extract(path, disk.path, replace=replace, slurm=slurm is not False, **options)
    return disk.path


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option(name, value)}: {suggest(str(value), choices)}")


def _paths(prompts: object) -> list[str]:
    paths = []
    for file in prompts if isinstance(prompts, list | tuple) else [prompts]:
        if not isinstance(file, str | os.PathLike):
            raise InputError(f"`prompts` must be paths of files, not {type(file).__name__}")
        paths.append(str(Path(file).expanduser().absolute()))
    return paths


def _model_name(model: object) -> str:
    """A folder's whole path, since the study's own paths start from the store."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"`model` must be a name or a folder, not {type(model).__name__}")
    name = os.fspath(model)
    folder, at, revision = name.rpartition("@") if "@" in name else (name, "", "")
    if Path(folder).expanduser().is_dir():
        return f"{Path(folder).expanduser().absolute()}{at}{revision}"
    return name


def _read_prompts(study: Study) -> Prompts:
    """All that can be wrong with the files shows here, before the store is touched."""
    assert study.task
    return study_prompts(study.task, Path(), study.find_models(Path()))


def _metric(asked: str | None, prompts: Prompts) -> str:
    lacking = [key.condition for key, rows in prompts.sets.items() if rows["wrong"].null_count]
    if asked is None:
        return "kl" if lacking else "logit_diff"
    if lacking and asked != "kl":
        raise InputError(
            f"{option('metric', asked)} needs a wrong answer in every row, and the condition "
            f"{lacking[0]} lacks some"
        )
    return asked


def _discovery(method: str, metric: str, at_least: float) -> list[Document]:
    scores: Document = {"method": "eap-ig", "integrate": "inputs-mib", "objective": metric}
    scores["per_prompt"] = True
    size = {"faithfulness": {"at_least": at_least, "metric": metric, "multiples": _MULTIPLES}}
    return [scores | size] if method == "eap-ig" else [scores, {"method": method} | size]


def _saved(document: Document, disk: DiskStore, replace: bool) -> Path:
    """Write the study into the store. Another one there, and its results, go only if `replace`."""
    path = disk.path / STUDY_FILE
    claims = [entry for job in disk.jobs.values() for entry in job.claims]
    of_task = [entry for entry in claims if entry_key(entry)[0] in ("prompts", "conditions")]
    if of_task and not _says_the_same(path, document):
        if not replace:
            raise InputError(
                f"{disk.path} holds another study. Use another store, or pass "
                f"{option('replace', True)} to remove its prompts and all results on them"
            )
        disk.remove(of_task)
    disk.keep_file(STUDY_FILE, _HEADER + tomli_w.dumps(document))
    return path


def _says_the_same(path: Path, document: Document) -> bool:
    """Where it runs makes no difference."""
    if not path.exists():
        return False
    try:
        saved = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError:
        return False
    return saved | {"slurm": None} == document | {"slurm": None}
