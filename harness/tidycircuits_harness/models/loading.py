"""Loading a model's tokenizer, and its weights into the engine, whose copy is then checked."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from tidycircuits_harness.engine.batch import prepare
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.model import Model, fold
from tidycircuits_harness.engine.patching import circuit_final
from tidycircuits_harness.models.sources import ModelSource, load_errors, weight_files
from tidycircuits_schemas.errors import InputError

# Pythia's attention scores are so large that two correct float32 passes differ by up to about
# 0.01 in the log-probability of an unlikely token. Wrong wiring shows as whole units.
TOLERANCE = 0.1

_PROBE_PROMPTS = 4
_PROBE_LENGTH = 12


def load_tokenizer(source: ModelSource) -> Any | None:
    """The model's tokenizer, or None for a folder that has none."""
    from transformers import AutoTokenizer

    files = ("tokenizer.json", "vocab.json")
    if source.is_local and not any(Path(source.location, file).exists() for file in files):
        return None
    with load_errors(source.label):
        return AutoTokenizer.from_pretrained(source.location, **source.pinned())


def load_model(source: ModelSource, device: torch.device) -> tuple[Model, float]:
    """The engine's copy of the model, and its largest error in a log-probability."""
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import AutoModelForCausalLM
    from transformers.utils.hub import cached_file

    with load_errors(source.label), torch.no_grad():
        if source.is_local and not weight_files(Path(source.location)):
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
        config_file = cached_file(source.location, "config.json", **source.pinned())
        bridge = TransformerBridge.boot_transformers(
            str(Path(config_file or "").parent),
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
    shape = (_PROBE_PROMPTS, min(_PROBE_LENGTH, source.config.max_position_embeddings))
    return torch.tensor(np.random.RandomState(0).randint(source.config.vocab_size, size=shape))


def check_copy(model: Model, probe: torch.Tensor, expected: torch.Tensor) -> float:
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
