"""The one module that knows foreign models: finding them, loading them and checking the copy."""

import hashlib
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
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.store import DiskStore

# Pythia's attention scores are so large that two correct float32 passes differ by up to about
# 0.01 in the log-probability of an unlikely token. Wrong wiring shows as whole units.
TOLERANCE = 0.1

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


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

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def n_parameters(self) -> int:
        config, d = self.config, self.config.hidden_size
        embeddings = config.vocab_size * (1 if config.tie_word_embeddings else 2)
        if config.model_type == "gpt2":
            embeddings += config.max_position_embeddings
        layer = 4 * d * d + 2 * d * self.d_mlp + 9 * d + self.d_mlp
        return int((embeddings + 2) * d + self.graph.n_layers * layer)

    def pinned(self) -> dict[str, Any]:
        """Arguments of `from_pretrained` that fix the revision and never run the model's code."""
        return {"revision": None if self.is_local else self.revision, "trust_remote_code": False}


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


def find_model(name: str, relative_to: Path) -> ModelSource:
    """`name` is a folder, a hub name, or the short name of a Pythia or GPT-2 model."""
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig

    folder = relative_to / Path(name).expanduser()
    with _loading(name):
        if folder.is_dir():
            folder = folder.resolve()
            label, location, revision = folder.name, str(folder), _hash_weights(folder)
        elif name.startswith(("/", ".", "~")):
            raise InputError(f"there is no folder {folder}")
        else:
            publishers = {"pythia": "EleutherAI/", "gpt2": "openai-community/"}
            label, location = name, publishers.get(name.split("-")[0], "") + name
            folder = Path(hf_hub_download(location, "config.json")).parent
            revision = folder.name  # the cache names each snapshot after its commit
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type == "gpt_neox":
            parallel, act = config.use_parallel_residual, config.hidden_act
            eps, d_mlp = config.layer_norm_eps, config.intermediate_size
        elif config.model_type == "gpt2":
            parallel, act = False, config.activation_function
            eps, d_mlp = config.layer_norm_epsilon, config.n_inner or 4 * config.hidden_size
        else:
            raise InputError(f"its architecture is {config.model_type}, not gpt_neox or gpt2")
        if act not in _ACTIVATIONS:
            raise InputError(f"its activation {act} is not supported")
    graph = Graph(config.num_hidden_layers, config.num_attention_heads, parallel)
    return ModelSource(label, location, revision, config, graph, _ACTIVATIONS[act], eps, d_mlp)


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

    with _loading(source.label), torch.no_grad():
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
            source.location,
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


def _hash_weights(folder: Path) -> str:
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    if not weights:
        raise InputError(f"{folder} holds no .safetensors or .bin file")
    total = hashlib.sha256()
    for path in [folder / "config.json", *weights]:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{total.hexdigest()[:16]}"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """The hub client and transformers raise errors of many kinds, all about the user's model."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load the model {name!r}: {cause}") from error
