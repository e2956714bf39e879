"""Loading a model's tokenizer, and its weights into the engine, whose copy is then checked.

The checkpoint stays in its own type. Only one module or layer at a time is widened, for the check
and for our copy, so the host never holds a float32 model beside it.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tidycircuits_harness.engine.folding import fold
from tidycircuits_harness.models.checking import (
    PROBE_WINDOW,
    Expected,
    check_copy,
    probe,
    refuse_not_finite,
)
from tidycircuits_harness.models.families import FAMILIES
from tidycircuits_harness.models.layouts import named_weights, rotary_frequencies
from tidycircuits_harness.models.sources import CheckedModel, ModelSource, load_errors, weight_files
from tidycircuits_schemas.errors import InputError

_OUR_FAULT = (
    "every setting that we know of is computed, so this version of transformers may run the model "
    "in a way that we do not; please report it, with the model's config.json"
)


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
    with load_errors(source.label):
        if source.is_local and not weight_files(source.folder()):
            raise InputError(f"{source.location} holds no .safetensors or .bin file")
        stored = _checkpoint(source, "auto")
        if not _stored_types(source.folder()) <= {stored.dtype}:  # it may have rounded some
            del stored
            stored = _checkpoint(source, torch.float32)
        return converted(stored, source, device)


@torch.no_grad()
def converted(original: Any, source: ModelSource, device: torch.device) -> CheckedModel:
    """Of a model of transformers, in any type and on any device. That is only read."""
    family = FAMILIES[source.config.model_type]
    narrowed = deepcopy(source.config)
    if family.window and source.architecture.window:
        setattr(narrowed, family.window, min(getattr(narrowed, family.window), PROBE_WINDOW))
    plain = _sharing_weights(original, narrowed)
    expected = expected_of(plain, source, torch.device("cpu"), slopes=True)

    weights = named_weights(plain, family.layout)
    inv_freq = rotary_frequencies(plain)
    model = fold(weights, source.graph, source.architecture, inv_freq=inv_freq, device=device)
    as_probed = replace(model, architecture=family.design(narrowed).architecture)
    return CheckedModel(model, check_copy(as_probed, expected, _OUR_FAULT))


def expected_of(plain: Any, source: ModelSource, device: torch.device, *, slopes: bool) -> Expected:
    """Of a model of transformers that takes its tokens on `device`."""
    embedding = plain.get_input_embeddings()

    def logits_of(tokens: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
        with embedding.register_forward_hook(lambda module, ids, embedded: edit(embedded)):
            logits: Tensor = plain(tokens.to(device), use_cache=False, logits_to_keep=1).logits
        return logits[:, -1]

    config = source.config
    expected = probe(logits_of, config.vocab_size, config.max_position_embeddings, slopes=slopes)
    refuse_not_finite(expected, plain.named_parameters())
    return expected


def _checkpoint(source: ModelSource, dtype: torch.dtype | str) -> Any:
    from transformers import AutoModelForCausalLM

    stored, info = AutoModelForCausalLM.from_pretrained(
        source.location, dtype=dtype, output_loading_info=True, **source.pinned()
    )
    if info["missing_keys"]:
        raise InputError(f"its weights lack {min(info['missing_keys'])}")
    return stored


def _stored_types(folder: Path) -> set[torch.dtype]:
    """A configuration states one type, which need not be that of its files."""
    from transformers.modeling_utils import load_state_dict

    return {
        tensor.dtype
        for file in weight_files(folder)
        if file.stem.startswith(("model", "pytorch_model"))
        for name, tensor in load_state_dict(str(file), map_location="meta").items()
        if name.endswith(".weight")
    }


def _sharing_weights(original: Any, config: Any) -> Any:
    """A language model on `original`'s tensors, which computes in float32 on the CPU."""
    from accelerate import init_empty_weights
    from transformers import AutoModelForCausalLM

    with init_empty_weights(include_buffers=False):
        plain = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation="eager"
        )
    plain.requires_grad_(False).eval()
    plain.base_model.load_state_dict(original.get_decoder().state_dict(), assign=True)
    unembedding = original.get_output_embeddings().state_dict()
    plain.get_output_embeddings().load_state_dict(unembedding, assign=True)
    for module in plain.modules():
        stored = dict(module.named_parameters(recurse=False))
        module.register_forward_pre_hook(partial(_widen, stored))
        module.register_forward_hook(partial(_restore, stored))
    return plain


def _widen(stored: dict[str, nn.Parameter], module: nn.Module, *_: object) -> None:
    for name, weight in stored.items():
        setattr(module, name, nn.Parameter(weight.to("cpu", torch.float32), requires_grad=False))


def _restore(stored: dict[str, nn.Parameter], module: nn.Module, *_: object) -> None:
    for name, weight in stored.items():
        setattr(module, name, weight)
