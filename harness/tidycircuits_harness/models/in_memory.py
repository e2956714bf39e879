"""Models that a caller holds, and the one copy of ours that stays loaded between calls."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tidycircuits_harness.engine.folding import fold
from tidycircuits_harness.models.checking import check_copy, probe, refuse_not_finite
from tidycircuits_harness.models.families import refuse_unknown
from tidycircuits_harness.models.lens import (
    is_lens_model,
    lens_frequencies,
    lens_source,
    lens_weights,
)
from tidycircuits_harness.models.loading import converted, expected_of, has_tokenizer, load_model
from tidycircuits_harness.models.sources import HASH, CheckedModel, ModelSource, load_errors
from tidycircuits_schemas.errors import InputError

Loader = Callable[[ModelSource, torch.device], CheckedModel]

_UNNAMED = "model"
_EDITED = "it has hooks that edit its pass, or was changed in a way that its settings do not tell"
_latest: dict[tuple[str, str, torch.device], CheckedModel] = {}  # it holds one at most


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """What `load` returns: our float32 copy of a model, on its device while you hold it."""

    _source: ModelSource
    _copy: CheckedModel

    def __repr__(self) -> str:
        return f"<{self.label} on {self.device}: {self._source.graph}>"

    @property
    def label(self) -> str:
        """Its name in the column `model`."""
        return self._source.label

    @property
    def device(self) -> str:
        return str(self._copy.model.embed.device)

    def _on(self, device: torch.device) -> CheckedModel:
        if torch.empty(0, device=device).device != self._copy.model.embed.device:
            raise InputError(f"{self.label} was loaded on {self.device}, and not on {device}")
        return self._copy


def held(source: ModelSource, device: torch.device) -> LoadedModel:
    assert source.load
    return LoadedModel(replace(source, load=None), source.load(None, device))


def staying_loaded(source: ModelSource, load: Loader = load_model) -> ModelSource:
    """The same model, whose copy outlives a call until another model takes its place."""

    def key(device: torch.device) -> tuple[str, str, torch.device]:
        return source.location, source.revision, device

    def kept(_: object, device: torch.device) -> CheckedModel:
        if key(device) not in _latest:
            _latest.clear()  # frees the old one first
            _latest[key(device)] = load(source, device)
        return _latest[key(device)]

    return replace(source, load=kept, is_loaded=lambda device: key(device) in _latest)


def source_of(model: Any) -> ModelSource:
    """Of a `LoadedModel`, or a model of transformers or transformer-lens, as it is now."""
    from transformers import PreTrainedModel

    if isinstance(model, LoadedModel):
        return replace(
            model._source, load=lambda _, device: model._on(device), is_loaded=lambda _: True
        )
    if isinstance(model, PreTrainedModel):
        return _of_transformers(model)
    if is_lens_model(model):
        return _of_lens(model)
    raise InputError(
        "a model must be a name, a folder, or a model of transformers or transformer-lens, not "
        f"{type(model).__name__}"
    )


def _of_transformers(model: Any) -> ModelSource:
    origin = model.config.name_or_path
    label = _label(origin)
    with load_errors(label):
        refuse_unknown(model.config.model_type)
        if model.get_output_embeddings() is None:
            raise InputError("it predicts no tokens; load it with AutoModelForCausalLM")
        config = deepcopy(model.config)
        revision = _hash(model.state_dict(), config.to_json_string())
        source = ModelSource.of(config, label=label, location="", revision=revision)

    def load(source: ModelSource, device: torch.device) -> CheckedModel:
        with load_errors(label):
            copy = converted(model, source, device)
            if model.dtype == torch.float32:  # so that a hook that edits its pass is noticed
                with _evaluating(model):
                    expected = expected_of(model, source, model.device, slopes=False)
                check_copy(copy.model, expected, _EDITED)
            return copy

    return staying_loaded(replace(source, tokenizer=_tokenizer_at(origin)), load)


def _of_lens(model: Any) -> ModelSource:
    label = _label(model.cfg.model_name)
    with load_errors(label):
        source = lens_source(model, label)
        if next(model.parameters()).dtype != torch.float32:
            raise InputError("a model of transformer-lens must be in float32")
        frequencies = lens_frequencies(model)
        settings = (source.graph, source.architecture, frequencies)
        revision = _hash(lens_weights(model), repr(settings))

    def logits_of(tokens: Tensor, edit: Callable[[Tensor], Tensor]) -> Tensor:
        hooks = [("hook_embed", lambda embedded, hook: edit(embedded))]
        with _evaluating(model), model.hooks(fwd_hooks=hooks):
            logits: Tensor = model(tokens.to(next(model.parameters()).device))
        return logits[:, -1]

    def load(source: ModelSource, device: torch.device) -> CheckedModel:
        with load_errors(label):
            config = source.config
            weights = lens_weights(model)
            expected = probe(
                logits_of, config.vocab_size, config.max_position_embeddings, slopes=False
            )
            refuse_not_finite(expected, weights.items())
            copy = fold(
                weights, source.graph, source.architecture, inv_freq=frequencies, device=device
            )
            return CheckedModel(copy, check_copy(copy, expected, _EDITED))

    tokenizer = deepcopy(getattr(model, "tokenizer", None))
    return staying_loaded(replace(source, revision=revision, tokenizer=tokenizer), load)


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Without dropout or gradients, and afterwards as it was."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def _label(origin: str | None) -> str:
    """As in a study: a hub name as it is written, or a folder's own name."""
    if not origin or origin == "custom":  # transformer-lens's word for a model without a name
        return _UNNAMED
    return Path(origin).resolve().name if Path(origin).is_dir() else origin


def _tokenizer_at(origin: str) -> Any | None:
    """That of the hub name or folder from which the model came, if there is one."""
    from transformers import AutoTokenizer

    if not origin or (Path(origin).is_dir() and not has_tokenizer(Path(origin))):
        return None
    try:
        return AutoTokenizer.from_pretrained(origin, trust_remote_code=False)
    except (OSError, ValueError):  # it is needed only for text, which then asks for one
        return None


def _hash(weights: Mapping[str, Tensor], settings: str) -> str:
    total = hashlib.sha256(settings.encode())
    for name, weight in sorted(weights.items()):
        total.update(name.encode())
        total.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return HASH + total.hexdigest()[:16]
