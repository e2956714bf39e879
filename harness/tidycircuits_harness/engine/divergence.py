"""KL(model || circuit) at the last position: exactly, and by a cheap estimate of its change.

With h the normalised final stream and p the model's probabilities,

    KL = sum(p log p) - sum(p b_u) - (p @ w_u) . h + logsumexp(w_u h + b_u)

and only the last term needs the vocabulary again when the circuit changes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.cuda import cumulate
from tidycircuits_harness.engine.forward import gradient_at, logits_of, normalise, unembed
from tidycircuits_harness.engine.model import Model

_TOP_TOKENS = 32
_SAMPLED_TOKENS = 96


class Divergence:
    """The distance of circuits from the model on one batch."""

    def __init__(self, model: Model, model_final: Tensor) -> None:
        self.model = model
        self._logits = unembed(model, model_final)
        log_p = self._logits.log_softmax(-1)
        self._probs = log_p.exp()
        self.model_row = self._probs @ model.w_u  # [B, d]
        self._constant = log_p.sub_(model.b_u).mul_(self._probs).sum(-1).double()

    def measure(self, final: Tensor) -> tuple[Tensor, Tensor]:
        """The mean KL, and the circuit's probabilities [B, V], which the next call overwrites."""
        kl, probs = self._of_each_prompt(final)
        return kl.mean(), probs

    def _of_each_prompt(self, final: Tensor) -> tuple[Tensor, Tensor]:
        h = normalise(self.model, final)
        logits = torch.addmm(self.model.b_u, h, self.model.w_u.T, out=self._logits)
        probs = torch.softmax(logits, -1, out=self._probs)
        # The largest probability is exp(largest logit - logsumexp): no second pass of exp.
        log_sum = logits.amax(-1).double() - probs.amax(-1).double().log()
        return self._constant + log_sum - (self.model_row.double() * h).sum(-1), probs

    def loss(self, final: Tensor) -> Tensor:
        return self.measure(final)[0]

    def losses(self, final: Tensor) -> Tensor:
        """Each prompt's KL, [B]."""
        return self._of_each_prompt(final)[0]

    def slope(self, final: Tensor) -> Tensor:
        """Each prompt's gradient in h, [B, d]."""
        return self.measure(final)[1] @ self.model.w_u - self.model_row

    def directions(self, final: Tensor, n: int, generator: torch.Generator) -> Tensor:
        """The slope, and then `n` sketches of the Hessian."""
        anchor = Anchor(self, final, generator)
        return torch.cat([anchor.slope[None], anchor.sketches(n, generator)])


class _CappedDivergence(Divergence):
    """Capped logits are not linear in h, so nothing is spared, and there is no `Anchor`."""

    def __init__(self, model: Model, model_final: Tensor) -> None:
        self.model = model
        self._log_p = unembed(model, model_final).log_softmax(-1)

    def _of_each_prompt(self, final: Tensor) -> tuple[Tensor, Tensor]:
        log_q = unembed(self.model, final).log_softmax(-1)
        return self._from(log_q).double(), log_q.exp()

    def slope(self, final: Tensor) -> Tensor:
        h = normalise(self.model, final)
        return gradient_at(h, lambda h: self._from(logits_of(self.model, h).log_softmax(-1)))

    def _from(self, log_q: Tensor) -> Tensor:
        return F.kl_div(log_q, self._log_p, reduction="none", log_target=True).sum(-1)


def divergence_from(model: Model, model_final: Tensor) -> Divergence:
    kind = _CappedDivergence if model.architecture.logit_cap else Divergence
    return kind(model, model_final)


class Anchor:
    """Estimates how KL differs between streams near one that was measured exactly.

    With q the probabilities at the anchor, m = q @ w_u and x = (w_u - m) @ (h - h_anchor), KL
    moves from its value there by (m - p @ w_u) . (h - h_anchor) + log(1 + E_q[exp(x) - 1 - x]).
    The first term is exact. The second is small, and is summed over each prompt's likeliest
    tokens and sampled over the rest, which gives it a standard error.
    """

    def __init__(self, divergence: Divergence, final: Tensor, generator: torch.Generator) -> None:
        model = divergence.model
        self._model = model
        self.kl, q = divergence.measure(final)
        mean_row = q @ model.w_u
        self.slope = mean_row - divergence.model_row  # [B, d], each prompt's gradient in h
        self._origin = normalise(model, final)

        top_weights, top = q.topk(min(_TOP_TOKENS, q.shape[1]))
        # The other tokens are sampled by their probability, one from each of equal strata.
        cumulative = cumulate(q.scatter_(1, top, 0))
        rest = cumulative[:, -1:]
        jitter = torch.rand(len(q), _SAMPLED_TOKENS, generator=generator)
        strata = ((torch.arange(_SAMPLED_TOKENS) + jitter) / _SAMPLED_TOKENS).to(q)
        sampled = torch.searchsorted(cumulative, strata * rest).clamp_(max=q.shape[1] - 1)
        self._rows = F.embedding(torch.cat([top, sampled], 1), model.w_u).sub_(mean_row[:, None])
        self._weights = torch.cat([top_weights, (rest / _SAMPLED_TOKENS).expand_as(sampled)], 1)

    def rise(self, before: Tensor, after: Tensor) -> Tensor:
        """KL at `after` minus KL at `before`, averaged over prompts, and its standard error."""
        moves = normalise(self._model, torch.stack([before, after], 1)) - self._origin[:, None]
        x = moves @ self._rows.mT  # [B, 2, tokens]
        terms = (x.expm1() - x) * self._weights[:, None]
        totals = terms.sum(-1)
        kl = totals.log1p() + (moves * self.slope[:, None]).sum(-1)
        # The delta method: each sampled term's share in log(1 + total).
        shares = (terms / (1 + totals[..., None]))[..., -_SAMPLED_TOKENS:]
        variance = _SAMPLED_TOKENS * (shares[:, 1] - shares[:, 0]).var(-1).sum()
        return torch.stack([(kl[:, 1] - kl[:, 0]).mean(), variance.sqrt() / len(x)])

    def sketches(self, n: int, generator: torch.Generator) -> Tensor:
        """Random vectors [n, B, d] whose covariance is each prompt's Hessian of KL in h."""
        shape = (len(self._rows), n, self._rows.shape[1])
        signs = (2 * torch.randint(2, shape, generator=generator) - 1).to(self._rows)
        return ((signs * self._weights.sqrt()[:, None]) @ self._rows).transpose(0, 1)
