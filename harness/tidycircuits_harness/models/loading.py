"""The one module that knows foreign models: finding them, loading them and checking the copy."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Activation, Model, fold
from tidycircuits_harness.engine.patching import circuit_final
from tidycircuits_harness.models.families import count_parameters, describe_blocks, refuse_unknown
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.store.disk import DiskStore

# Pythia's attention scores are so large that two correct float32 passes differ by up to about
# 0.01 in the log-probability of an unlikely token. Wrong wiring shows as whole units.
TOLERANCE = 0.1

_PUBLISHERS = {"pythia": "EleutherAI/", "gpt2": "openai-community/"}


@dataclass(frozen=True)
class ModelSource:
    """What is known of a model without reading its weights."""

    label: str
    location: str  # a hub name or a folder
    revision: str
    config: Any
    graph: Graph
    activation: Activation
    eps: float
    d_mlp: int
    # For a model that the study itself makes: how to get it, and the units that it is made of.
    load: Callable[[DiskStore, torch.device], Model] | None = None
    needs: tuple[str, ...] = ()
    test_prompts: int | None = None  # its circuits are scored on the first so many of a test set

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.config, self.d_mlp)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.n_parameters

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
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig

    with _loading(name):
        if "@" in name and not revision and not (relative_to / Path(name).expanduser()).is_dir():
            name, revision = name.rsplit("@", 1)
        folder, suffix = relative_to / Path(name).expanduser(), f"@{revision}" if revision else ""
        if folder.is_dir():
            suffix = "" if suffix.startswith("@sha256:") else suffix
            label = label or folder.resolve().name + suffix
            folder, revision = _checkpoint(folder.resolve(), revision)
            location = str(folder)
        elif name.startswith(("/", ".", "~")):
            raise InputError(f"there is no folder {folder}")
        else:
            label = label or name + suffix
            location = name if "/" in name else _PUBLISHERS.get(name.split("-")[0], "") + name
            folder = Path(hf_hub_download(location, "config.json", revision=revision)).parent
            revision = folder.name  # the cache names each snapshot after its commit
        refuse_unknown(json.loads((folder / "config.json").read_bytes()).get("model_type"))
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        parallel, activation, eps, d_mlp = describe_blocks(config)
    graph = Graph(config.num_hidden_layers, config.num_attention_heads, parallel, split)
    return ModelSource(label, location, revision, config, graph, activation, eps, d_mlp)


def _checkpoint(folder: Path, revision: str | None) -> tuple[Path, str]:
    """The folder that holds the weights, and their hash."""
    if revision and not revision.startswith("sha256:"):
        inside = [path.parent.name for path in sorted(folder.glob("*/config.json"))]
        if revision not in inside:
            hint = suggest(revision, inside) if inside else "it has no checkpoints in sub-folders"
            raise InputError(f"{folder} has no checkpoint {revision!r}; {hint}")
        folder, revision = folder / revision, None
    total = hashlib.sha256()
    for path in [folder / "config.json", *_weight_files(folder)]:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    found = f"sha256:{total.hexdigest()[:16]}"
    if revision not in (None, found):
        raise InputError(f"it is pinned to {revision}, but the weights in {folder} are {found}")
    return folder, found


def _weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))


def load_tokenizer(source: ModelSource) -> Any | None:
    """The model's tokenizer, or None for a folder that has none."""
    from transformers import AutoTokenizer

    files = ("tokenizer.json", "vocab.json")
    if source.is_local and not any(Path(source.location, file).exists() for file in files):
        return None
    with _loading(source.label):
        return AutoTokenizer.from_pretrained(source.location, **source.pinned())


def load_model(source: ModelSource, device: torch.device) -> tuple[Model, float]:
    """The engine's copy of the model, and its largest error in a log-probability."""
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import AutoModelForCausalLM
    from transformers.utils.hub import cached_file

    with _loading(source.label), torch.no_grad():
        if source.is_local and not _weight_files(Path(source.location)):
            raise InputError(f"{source.location} holds no .safetensors or .bin file")
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source.location,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            **source.pinned(),
        )
        plain, info = loaded
        if info["missing_keys"]:
            raise InputError(f"its weights lack {min(info['missing_keys'])}")
        probe = probe_tokens(source)
        expected = plain(probe).logits[:, -1].log_softmax(-1)  # before the bridge rewires it
        frequencies = [b for name, b in plain.named_buffers() if name.endswith(".inv_freq")]
        bridge = TransformerBridge.boot_transformers(
            str(Path(cached_file(source.location, "config.json", **source.pinned()) or "").parent),
            hf_model=plain,
            tokenizer=_blank_tokenizer(),
            device="cpu",
            dtype=torch.float32,
        )
        model = fold(
            bridge.tl_parameters(),
            source.graph,
            inv_freq=frequencies[0] if frequencies else None,
            eps=source.eps,
            activation=source.activation,
            device=device,
        )
        return model, check_copy(model, probe, expected)


def probe_tokens(source: ModelSource) -> torch.Tensor:
    shape = (4, min(12, source.config.max_position_embeddings))
    return torch.tensor(np.random.RandomState(0).randint(source.config.vocab_size, size=shape))


def check_copy(model: Model, probe: torch.Tensor, expected: torch.Tensor) -> float:
    """Compare the circuit of all edges, patched in from a corrupt run, with the plain model."""
    corrupt = probe.clone()
    corrupt[:, probe.shape[1] // 2 :] = probe.roll(1, 0)[:, probe.shape[1] // 2 :]
    final = circuit_final(
        model, prepare(model, probe.tolist(), corrupt.tolist()), model.graph.full()
    )
    gap = float((unembed(model, final).log_softmax(-1).cpu() - expected).abs().max())
    if not gap <= TOLERANCE:
        raise InputError(
            f"the engine's log-probabilities differ from the plain model's by {gap:.2g} (at most "
            f"{TOLERANCE} is accepted): it has NaN weights or a setting that is not supported"
        )
    return gap


def _blank_tokenizer() -> Any:
    """The bridge insists on a tokenizer, which is not used, and which a folder may lack."""
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(WordLevel({"<s>": 0}, unk_token="<s>"))
    blank = PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="<s>")
    blank.init_kwargs |= {"name_or_path": "", "add_bos_token": True}  # or version 3 reloads it
    return blank


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """The hub client and transformers raise errors of many kinds, all about the user's model."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load the model {name!r}: {cause}") from error
