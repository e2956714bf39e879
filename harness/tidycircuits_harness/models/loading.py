"""Loading a model's tokenizer, and its weights into the engine, whose copy is then checked."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.model import Model, fold
from tidycircuits_harness.engine.patching import circuit_final
from tidycircuits_harness.models.sources import CheckedModel, ModelSource, load_errors, weight_files
from tidycircuits_schemas.errors import InputError

# Pythia's attention scores are so large that two correct float32 passes differ by up to about
# 0.01 in the log-probability of an unlikely token. Wrong wiring shows as whole units.
TOLERANCE = 0.1

_PROBE_PROMPTS = 4
_PROBE_LENGTH = 12


def load_tokenizer(source: ModelSource) -> Any | None:
    """The model's tokenizer, or None for a folder or an object that has none."""
    from transformers import AutoTokenizer

    if source.tokenizer or not source.location:
        return source.tokenizer
    if source.is_local and not has_tokenizer(Path(source.location)):
        return None
    with load_errors(source.label):
        return AutoTokenizer.from_pretrained(source.location, **source.pinned())


def has_tokenizer(folder: Path) -> bool:
    return any((folder / file).exists() for file in ("tokenizer.json", "vocab.json"))


def load_model(source: ModelSource, device: torch.device) -> CheckedModel:
    """The engine's copy of a model in a folder or on the hub."""
    from transformers import AutoModelForCausalLM

    with load_errors(source.label):
        if source.is_local and not weight_files(Path(source.location)):
            raise InputError(f"{source.location} holds no .safetensors or .bin file")
        plain = plain_model(AutoModelForCausalLM, source.location, **source.pinned())
        return converted(plain, source, device)


def plain_model(kind: Any, location: str | None, **options: Any) -> Any:
    """A transformers model of our own, in float32 on the CPU."""
    plain, info = kind.from_pretrained(
        location,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **options,
    )
    if info["missing_keys"]:
        raise InputError(f"its weights lack {min(info['missing_keys'])}")
    return plain


@torch.no_grad()
def converted(plain: Any, source: ModelSource, device: torch.device) -> CheckedModel:
    """`plain` is of no use afterwards, since transformer-lens rewires it."""
    from transformer_lens.model_bridge import TransformerBridge

    probe = probe_tokens(source)
    expected = plain(probe).logits[:, -1].log_softmax(-1)
    frequencies = rotary_frequencies(plain)
    with TemporaryDirectory() as folder:  # the bridge reads the configuration from a file
        plain.config.save_pretrained(folder)
        bridge = TransformerBridge.boot_transformers(
            folder, hf_model=plain, tokenizer=_blank_tokenizer(), device="cpu", dtype=torch.float32
        )
    model = folded(bridge.tl_parameters(), frequencies, source, device)
    return CheckedModel(model, check_copy(model, probe, expected))


def rotary_frequencies(plain: torch.nn.Module) -> torch.Tensor | None:
    return next((b for name, b in plain.named_buffers() if name.endswith(".inv_freq")), None)


def folded(
    weights: Mapping[str, torch.Tensor],
    inv_freq: torch.Tensor | None,
    source: ModelSource,
    device: torch.device,
) -> Model:
    options: dict[str, Any] = {"eps": source.eps, "activation": source.activation}
    return fold(weights, source.graph, inv_freq=inv_freq, device=device, **options)


def probe_tokens(source: ModelSource) -> torch.Tensor:
    shape = (_PROBE_PROMPTS, min(_PROBE_LENGTH, source.config.max_position_embeddings))
    return torch.tensor(np.random.RandomState(0).randint(source.config.vocab_size, size=shape))


def check_copy(
    model: Model,
    probe: torch.Tensor,
    expected: torch.Tensor,
    cause: str = "it has NaN weights or a setting that is not supported",
) -> float:
    """Compare the circuit of all edges, patched in from a corrupt pass, with the plain model."""
    corrupt = probe.clone()
    half = probe.shape[1] // 2
    corrupt[:, half:] = probe.roll(1, 0)[:, half:]  # each prompt ends as another does
    batch = prepare(model, probe.tolist(), corrupt.tolist())
    final = circuit_final(model, batch, model.graph.full())
    gap = float((predict(model, final).cpu() - expected).abs().max())
    if not gap <= TOLERANCE:
        raise InputError(
            f"the engine's log-probabilities differ from the plain model's by {gap:.2g} (at most "
            f"{TOLERANCE} is accepted): {cause}"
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
