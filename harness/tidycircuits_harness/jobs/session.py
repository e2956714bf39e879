"""What running work has at hand: the store, one loaded model and one preparation."""

import platform
import time
from collections.abc import Callable, Hashable, Mapping
from importlib.metadata import version
from typing import Any, TypeVar, cast

import pyarrow as pa
import torch

from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.models.loading import ModelSource, load_model
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Claims, Recipe

T = TypeVar("T")


def resolve_device(name: str | None) -> torch.device:
    """The device that was asked for, never another; by default a GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"--device {name}: choose cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(f"--device {name}: no such GPU; torch finds {found or 'none'}")
    return torch.device(name.lower())


def check_chunk(chunk: int | None) -> None:
    if chunk is not None and chunk < 1:
        raise InputError(f"--chunk {chunk}: a chunk holds at least one prompt")


class Bench:
    def __init__(
        self, store: DiskStore, device: torch.device, chunk: int | None, say: Callable[[str], None]
    ) -> None:
        self.store, self.device, self.chunk, self.say = store, device, chunk, say
        self._loaded: tuple[str, Model, dict[str, Any]] | None = None
        self._kept: tuple[Hashable, object] | None = None
        self._software = {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "matmul_precision": torch.get_float32_matmul_precision(),
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "transformer-lens", "transformers")},
        }
        self.begin(lambda fraction: None)

    def begin(self, progress: Callable[[float], None]) -> None:
        """Start the clock of a piece of work, which tells `progress` the share that is done."""
        self.progress, self._started = progress, time.perf_counter()
        self._of_model: dict[str, Any] = {}

    def model(self, source: ModelSource) -> Model:
        """The model on the device. It stays there until another is asked for."""
        if self._loaded is None or self._loaded[0] != source.label:
            self._loaded = self._kept = None  # frees the old ones first
            self.say(f"Loading {source.label} on {self.device}")
            notes: dict[str, Any] = {
                "revision": source.revision,
                "weights": "float32, norms and value biases folded; with LayerNorm, writes centred",
            }
            if source.load:
                model = source.load(self.store, self.device)
            else:
                model, notes["gap_from_plain_model"] = load_model(source, self.device)
            self._loaded, self._started = (source.label, model, notes), time.perf_counter()
        self._of_model = self._loaded[2]
        return self._loaded[1]

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """A preparation that neighbouring work shares. Only the latest is kept."""
        if self._kept is None or self._kept[0] != key:
            self._kept = None
            self._kept = key, make()
        return cast(T, self._kept[1])

    def inputs(self, *units: str) -> Claims:
        """For a recipe: the stored units that a job reads, and with which it is removed."""
        return {unit: str(self.store.digest_of(unit)) for unit in units}

    def commit(self, recipe: Recipe, tables: Mapping[str, pa.Table], **notes: Any) -> None:
        """Write a job, with the software, the model and the seconds since the last one."""
        seconds = {"seconds": round(time.perf_counter() - self._started, 2)}
        self.store.commit(recipe, tables, self._software | self._of_model | notes | seconds)
        self._started = time.perf_counter()
