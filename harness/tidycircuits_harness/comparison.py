"""`compare`: from prompts to a study with folds, which is run like any other."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import tomli_w

from tidycircuits_harness.extraction import NEEDS_FILES, extract
from tidycircuits_harness.jobs.session import check_chunk
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.running.devices import device_names
from tidycircuits_harness.study.file import Study
from tidycircuits_harness.study.from_python import as_in_a_file, study_from
from tidycircuits_harness.tasks.advice import advising_compare
from tidycircuits_harness.tasks.folds import AS_IN_COMPARE, MOST_CONDITIONS
from tidycircuits_harness.tasks.prompts import Prompts, study_prompts
from tidycircuits_harness.verbs import check_choice, device_of, model_source, task_section
from tidycircuits_schemas.errors import InputError, argument_or_flag, option
from tidycircuits_schemas.reading.given import GivenTable
from tidycircuits_schemas.reading.text import read_text
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of, digest, entry_key
from tidycircuits_schemas.store.folder import StoreLike, store_folder

STUDY_FILE = "study.toml"

Document = dict[str, Any]
Labelled = tuple[str | None, Any]  # a model as it was given, and any label that it was given with

_MULTIPLES = [0.25, 0.5, 2.0, 4.0]  # of the chosen size, at which the verdict is shown too
_METHODS = ("eap-ig", "nested")
_METRICS = ("logit_diff", "prob_diff", "kl")
_HEADER = """# Written by `tidycircuits compare`. To change it or scale it up, edit it and run
#   tidycircuits extract study.toml --store .

"""


def compare(
    prompts: Any,
    model: Any,
    store: StoreLike,
    *,
    condition: str | Sequence[str] | None = None,
    twins: Sequence[str] | None = None,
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
    chat: bool = False,
    reply: str | None = None,
    seed: int = 0,
    device: str | None = None,
    chunk: int | None = None,
    replace: bool = False,
    progress: bool = True,
    slurm: bool | Mapping[str, object] = False,
    title: str | None = None,
    description: str | None = None,
) -> Path:
    """Find and test each condition's circuit on one data set, and return the store's path.

    prompts        a frame, a list of dicts, or one or several files
    model          as in `load`. Several, in a list or in a dict by their labels, are the conditions
                   and are ranked in that order
    condition      the column, or columns, that name a row's condition; by default `condition`, or
                   with several files each file's name
    twins          columns of corrupt prompts, each of which is a condition
    group          the column of templates or matched sets, which are then the unit of all tests
    most_prompts   of each condition
    method         finds the circuits; the tests of structure always use the scores of `eap-ig`
    metric         by default `logit_diff`, or `kl` if some row has no wrong answer
    faithfulness   that every condition's circuit must reach, which chooses their size
    drop           leaves out the rows that the tokenizer does not allow
    slurm          may also be the keys of a study's [slurm]
    chat           wraps each prompt in the tokenizer's chat template, as the user's turn
    reply          with `chat`, the words with which the model's answer is started for it

    `ports`, `columns`, `spaces`, `bos`, `seed`, `title` and `description` are as in a study, and
    the rest as in `extract`. The study is left in the store as study.toml. Repeating the call
    resumes it.
    """
    check_choice("method", method, _METHODS)
    check_choice("metric", metric or _METRICS[0], _METRICS)
    if not 0 < faithfulness < 1:
        raise InputError(f"{option('faithfulness', faithfulness)}: give a fraction such as 0.85")
    if most_prompts is not None and most_prompts < 1:
        named = argument_or_flag(option("most_prompts", most_prompts), f"--prompts {most_prompts}")
        raise InputError(f"{named}: give a whole number, from 1")
    if seed < 0:
        raise InputError(f"{option('seed', seed)}: give a whole number, from 0")
    check_chunk(chunk)
    task = task_section(prompts, condition, columns, drop, spaces, bos, chat, reply)
    models = _listed_models(model)
    device = device or device_of(models[0][1])
    runs_elsewhere = slurm is not False or len(device_names(device)) > 1
    disk = DiskStore(store_folder(store), create=True, strict=False)

    task |= AS_IN_COMPARE | {"seed": seed, "require_ability": True}
    task |= as_in_a_file({"twins": twins, "group": group, "most_prompts": most_prompts})
    table = task["prompts"] if isinstance(task["prompts"], GivenTable) else None
    sources = _sources(models)
    if runs_elsewhere and not all(source.location for source in sources):
        raise InputError(NEEDS_FILES)
    document: Document = as_in_a_file({"title": title, "description": description})
    document |= {"models": sources, "ports": ports, "task": task}
    if len(sources) > 1:
        document["across"] = "model"
    if isinstance(slurm, Mapping):
        document["slurm"] = dict(slurm)

    with advising_compare():
        read = _read_prompts(study_from(document))
        document["discovery"] = _discovery(method, _metric(metric, read), faithfulness)
        document["swaps"] = {"random": 3, "seed": seed}
        written = document | {"models": list(map(_as_written, models, sources))}
        if table:
            written["task"] = task | {"prompts": [_file_name(read)]}
        path = _saved(written, table, disk, replace)
        options: Document = {"device": device, "chunk": chunk, "progress": progress}
        study = path if runs_elsewhere else document
        extract(study, disk.path, replace=replace, slurm=slurm is not False, **options)
    return disk.path


def _listed_models(model: object) -> list[Labelled]:
    listed: list[Labelled] = [(None, model)]
    if isinstance(model, Mapping):
        listed = [(str(label), one) for label, one in model.items()]
    elif isinstance(model, list | tuple):
        listed = [(None, one) for one in model]
    if not 1 <= len(listed) <= MOST_CONDITIONS:
        raise InputError(f"give from 1 to {MOST_CONDITIONS} models, and not {len(listed)}")
    return listed


def _sources(models: list[Labelled]) -> list[ModelSource]:
    sources: list[ModelSource] = []
    for label, model in models:
        source = model_source(model)
        source = dataclasses.replace(source, label=label or source.label)
        if any(other.label == source.label for other in sources):
            cure = argument_or_flag("give them in a dict, by labels of your own", "rename a folder")
            raise InputError(f"two models have the label {source.label!r}; {cure}")
        sources.append(source)
    return sources


def _as_written(given: Labelled, source: ModelSource) -> str | Document:
    """A model in the study file. One in memory is named by the hash of its weights."""
    label, model = given
    if label or not isinstance(model, str | os.PathLike):
        name = source.location or source.label
        return {"name": name, "revision": source.revision, "label": source.label}
    name = os.fspath(model)
    folder, at, revision = name.rpartition("@") if "@" in name else (name, "", "")
    if Path(folder).expanduser().is_dir():  # its whole path, since the study's start from the store
        return f"{Path(folder).expanduser().absolute()}{at}{revision}"
    return name


def _read_prompts(study: Study) -> Prompts:
    """All that can be wrong with the files shows here, before the store is touched."""
    assert study.task
    return study_prompts(study.task, Path(), study.find_models(Path()))


def _file_name(prompts: Prompts) -> str:
    """For a frame that is saved beside the study. Other prompts get another name."""
    content = claims_of({"prompts": pa.concat_tables(prompts.sets.values())})
    return f"prompts-{digest(content)}.parquet"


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


def _saved(document: Document, table: GivenTable | None, disk: DiskStore, replace: bool) -> Path:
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
    if table:
        disk.keep_file(document["task"]["prompts"][0], table.as_parquet())
    disk.keep_file(STUDY_FILE, (_HEADER + tomli_w.dumps(document)).encode())
    return path


def _says_the_same(path: Path, document: Document) -> bool:
    """Where it runs, and what it is called, make no difference."""
    if not path.exists():
        return False
    try:
        saved = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError:
        return False
    ignored = dict.fromkeys(["slurm", "title", "description"])
    return saved | ignored == document | ignored
