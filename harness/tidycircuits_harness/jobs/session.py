"""What running work has at hand: the store, one loaded model and one preparation."""

import platform
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import torch

from tidycircuits_harness.engine.batch import working_bytes
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.models.duplicates import SeenWeights
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.disk import DiskStore

T = TypeVar("T")


def resolve_device(name: str | None) -> torch.device:
    """The device that was asked for, never another; by default a GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, index = parse_device(name)
    if kind == "cuda" and index >= torch.cuda.device_count():
        n_gpus = torch.cuda.device_count() or "none"
        raise InputError(f"{option('device', name)}: no such GPU; torch finds {n_gpus}")
    return torch.device(name.lower())


def parse_device(name: object) -> tuple[str, int]:
    """Its kind and its number, whether or not this machine has it."""
    if not isinstance(name, str):
        raise InputError(f"{option('device', name)}: give its name, such as 'cpu' or 'cuda:0'")
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"{option('device', name)}: choose cpu, cuda or cuda:N")
    return kind, int(index or 0)


def check_chunk(chunk: int | None) -> None:
    if chunk is None:
        return
    if not isinstance(chunk, Integral):
        raise InputError(f"{option('chunk', chunk)}: give a whole number of prompts")
    if int(chunk) < 1:
        raise InputError(f"{option('chunk', chunk)}: a chunk holds at least one prompt")


class _LoadedModel(NamedTuple):
    label: str
    model: Model
    provenance: dict[str, Any]


class _Preparation(NamedTuple):
    key: Hashable
    value: object
    provenance: dict[str, Any]  # of the model that it was made with


class Session:
    """One process's means of doing work, which outlast each piece of it."""

    def __init__(
        self,
        store: DiskStore,
        device: torch.device,
        chunk: int | None,
        say: Callable[[str], None],
        warn: Callable[[str], None] | None = None,
    ) -> None:
        """Progress is told to `say`, and so are warnings unless there is `warn`."""
        self.store = store
        self.device = device
        self.chunk = chunk
        self.say = say
        self._warn = warn or say
        self._seen = SeenWeights()
        self._loaded: _LoadedModel | None = None
        self._checkpoints: dict[str, _LoadedModel] = {}
        self._kept: _Preparation | None = None
        self._software = {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "matmul_precision": torch.get_float32_matmul_precision(),
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "transformer-lens", "transformers")},
        }
        self.begin("", lambda fraction: None)

    def begin(self, job_id: str, progress: Callable[[float], None]) -> None:
        """Start the clock of a piece of work, which tells `progress` the share that is done."""
        self.progress = progress
        self._job_id = job_id
        self._of_model: dict[str, Any] = {}
        self.restart_clock()

    def restart_clock(self) -> None:
        self._started = time.perf_counter()

    def lacks(self, entry: str) -> bool:
        return self.store.owner(entry) is None

    def checkpoint_file(self) -> Path:
        """Where the job in hand may save its state, and finds it again after a kill."""
        return self.store.work_file(f"{self._job_id}.npz")

    def model(self, source: ModelSource) -> Model:
        """The model on the device. It stays there until another is asked for.

        Checkpoints take turns many times, so as many stay as fit in the working memory.
        """
        if self._loaded is None or self._loaded.label != source.label:
            self._loaded = self._kept = None  # frees the old ones first
            self._loaded = self._checkpoints.get(source.label) or self._load(source)
            n_bytes = (len(self._checkpoints) + 1) * source.weight_bytes
            if source.is_checkpoint and n_bytes <= working_bytes(self._loaded.model):
                self._checkpoints[source.label] = self._loaded
            self.restart_clock()
        self._of_model = self._loaded.provenance
        return self._loaded.model

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """A preparation that neighbouring work shares. Only the latest is kept."""
        if self._kept is None or self._kept.key != key:
            self._kept = None
            value = make()
            self._kept = _Preparation(key, value, self._of_model)
        self._of_model = self._of_model or self._kept.provenance
        return cast(T, self._kept.value)

    def drop_kept(self) -> None:
        """For work that shares no preparation, and needs the memory."""
        self._kept = None

    def provenance(self, of_job: Mapping[str, Any]) -> dict[str, Any]:
        """With the software, the model if the job used one, and the seconds on the clock."""
        seconds = round(time.perf_counter() - self._started, 3)
        return {**self._software, **self._of_model, **of_job, "seconds": seconds}

    def _load(self, source: ModelSource) -> _LoadedModel:
        if not source.is_loaded(self.device):
            self.say(f"Loading {source.label} on {self.device}")
        provenance: dict[str, Any] = {
            "revision": source.revision,
            "weights": "float32, norms and value biases folded; with LayerNorm, writes centred",
        }
        load = partial(source.load, self.store) if source.load else partial(load_model, source)
        model, provenance["gap_from_plain_model"] = load(self.device)
        if warning := self._seen.warning(source, model):
            self._warn(warning)
        # A model that was loaded already may have had other ports, which no weight depends on.
        return _LoadedModel(source.label, replace(model, graph=source.graph), provenance)
