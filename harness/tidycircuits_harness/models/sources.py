"""Finding a model in a folder or on the hub, and what is known of it without loading it."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tidycircuits_harness.engine.model import Architecture, Model
from tidycircuits_harness.models.families import (
    FAMILIES,
    language_model_config,
    n_repeated,
    refuse_unknown,
)
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.graph import Graph

_PUBLISHERS = {"pythia": "EleutherAI/", "gpt2": "openai-community/"}
HASH = "sha256:"  # starts the revision of a model in a folder or in memory
CHECKPOINTS = "checkpoints"  # the label of models that are compared as conditions


class CheckedModel(NamedTuple):
    model: Model
    gap: float  # its largest error in a log-probability, against the plain model


@dataclass(frozen=True, eq=False)
class ModelSource:
    """What is known of a model without reading its weights."""

    label: str
    location: str  # a hub name or a folder; empty if it is only in memory
    revision: str
    config: Any
    graph: Graph
    architecture: Architecture
    d_mlp: int
    n_parameters: int
    n_repeated: int = 0  # how many more weights our copy has
    # For a model that a study makes or is handed: how to get it, given the store, and what that
    # must hold first.
    load: Callable[[Any, torch.device], CheckedModel] | None = None
    needs: tuple[str, ...] = ()
    is_loaded: Callable[[torch.device], bool] = lambda device: False
    tokenizer: Any = None  # of a model that has no location
    # If it stands for several models of one graph, each is a condition of that name.
    checkpoints: Mapping[str, "ModelSource"] = field(default_factory=dict)
    is_checkpoint: bool = False
    test_prompts: int | None = None  # its circuits are scored on the first so many of a test set

    @classmethod
    def of(
        cls, config: Any, *, label: str, location: str, revision: str, split: bool = False
    ) -> "ModelSource":
        """From a Hugging Face configuration. With `split`, a head has q, k and v ports."""
        config = language_model_config(config)
        architecture, d_mlp, n_parameters, parallel = FAMILIES[config.model_type].design(config)
        graph = Graph(config.num_hidden_layers, config.num_attention_heads, parallel, split)
        sizes = d_mlp, n_parameters, n_repeated(config)
        return cls(label, location, revision, config, graph, architecture, *sizes)

    def on(self, condition: str) -> "ModelSource":
        """The model that is run on a condition's prompts."""
        return self.checkpoints.get(condition, self)

    @property
    def members(self) -> list["ModelSource"]:
        """Its checkpoints, or else itself."""
        return list(self.checkpoints.values()) or [self]

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def family(self) -> str:
        """Its name in messages. A HookedTransformer does not tell."""
        family = FAMILIES.get(getattr(self.config, "model_type", ""))
        return family.name if family else "of transformer-lens"

    @property
    def weight_bytes(self) -> int:
        """Of our copy."""
        return torch.float32.itemsize * (self.n_parameters + self.n_repeated)

    def folder(self) -> Path:
        """Where its files are, as far as they have been downloaded."""
        return Path(self.location) if self.is_local else _snapshot(self.location, self.revision)

    def pinned(self) -> dict[str, Any]:
        """Arguments of `from_pretrained` that fix the revision and never run the model's code."""
        return {"revision": None if self.is_local else self.revision, "trust_remote_code": False}


def find_model(
    name: str,
    relative_to: Path,
    *,
    revision: str | None = None,
    label: str | None = None,
    split: bool = False,
) -> ModelSource:
    """`name` is a folder, a hub name, or the short name of a Pythia or GPT-2 model.

    `revision`, which may also follow an @ in the name, is a branch, tag or commit of the hub; or
    for a folder, a checkpoint inside it or the hash that its weights must have.
    """
    from transformers import AutoConfig

    with load_errors(name):
        if "@" in name and not revision and not (relative_to / Path(name).expanduser()).is_dir():
            name, revision = name.rsplit("@", 1)
        folder = relative_to / Path(name).expanduser()
        if folder.is_dir():
            folder = folder.resolve()
            if revision and not revision.startswith(HASH):
                label = label or _label(folder.name, revision)
                folder = _checkpoint_folder(folder, revision)
                revision = _checked_hash(folder, pinned=None)
            else:
                label = label or folder.name
                revision = _checked_hash(folder, pinned=revision)
            location = str(folder)
        elif revision and revision.startswith(HASH):
            raise InputError(
                f"there is no folder {folder}. A model that was given in memory is known only by "
                "its hash: give it again from Python, or save it and name that folder alone"
            )
        elif name.startswith(("/", ".", "~")):
            raise InputError(f"there is no folder {folder}")
        else:
            label = label or _label(name, revision)
            location = _hub_name(name)
            folder = _snapshot(location, revision)
            revision = folder.name  # the cache names each snapshot after its commit
        refuse_unknown(json.loads((folder / "config.json").read_bytes()).get("model_type"))
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return ModelSource.of(
            config, label=label, location=location, revision=revision, split=split
        )


def as_checkpoints(sources: Sequence[ModelSource]) -> ModelSource:
    """One source for models whose circuits can be scored on each other."""
    first = sources[0]
    for source in sources:
        if source.label == CHECKPOINTS:
            raise InputError(
                f"{CHECKPOINTS!r} is the label of all the models together; use another"
            )
        if source.graph != first.graph:
            raise InputError(
                f"{first.label} has {first.graph} and {source.label} has {source.graph}, so an "
                "edge of one is no edge of the other, and they cannot be compared as conditions"
            )
    limits = [source.test_prompts for source in sources if source.test_prompts]
    return replace(
        first,
        label=CHECKPOINTS,
        revision="",
        checkpoints={source.label: replace(source, is_checkpoint=True) for source in sources},
        test_prompts=min(limits, default=None),
    )


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))


@contextmanager
def load_errors(name: str) -> Iterator[None]:
    """The hub client and transformers raise errors of many kinds, all about the user's model."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load the model {name!r}: {cause}") from error


def _label(name: str, revision: str | None) -> str:
    return f"{name}@{revision}" if revision else name


def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json", revision=revision)).parent


def _hub_name(name: str) -> str:
    if "/" in name:
        return name
    series = name.split("-")[0]
    return _PUBLISHERS.get(series, "") + name


def _checkpoint_folder(folder: Path, checkpoint: str) -> Path:
    inside = [path.parent.name for path in sorted(folder.glob("*/config.json"))]
    if checkpoint not in inside:
        hint = suggest(checkpoint, inside) if inside else "it has no checkpoints in sub-folders"
        raise InputError(f"{folder} has no checkpoint {checkpoint!r}; {hint}")
    return folder / checkpoint


def _checked_hash(folder: Path, pinned: str | None) -> str:
    """The hash of a folder's configuration and weights, which must be the `pinned` one, if any."""
    total = hashlib.sha256()
    for path in [folder / "config.json", *weight_files(folder)]:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    actual = HASH + total.hexdigest()[:16]
    if pinned not in (None, actual):
        raise InputError(f"it is pinned to {pinned}, but the weights in {folder} are {actual}")
    return actual
