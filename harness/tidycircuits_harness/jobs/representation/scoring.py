"""Whether a prediction is right, for prompts with one answer or several."""

from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from tidycircuits_harness.engine.answers import answer_ids, log_total
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.circuits.rows import targets


class Choice(NamedTuple):
    """Each prompt's right and rival tokens, and whether the right need only beat the rival."""

    right: list[list[int]]
    rival: list[list[int]]
    two_way: list[bool]

    @classmethod
    def of(cls, rows: pa.Table) -> "Choice":
        return cls(*targets(rows), list(map(bool, rows["two_way"].to_pylist())))

    def judge(self, model: Model, log_p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Whether each row of [B, V] is right, and the log-probabilities of right and rival."""
        sides = [answer_ids(model, tokens) for tokens in (self.right, self.rival)]
        right, rival = (log_total(log_p, *side).clamp(max=0) for side in sides)
        on_top = (log_p.argmax(1, keepdim=True) == sides[0][0]).any(1)
        two_way = torch.tensor(self.two_way, device=log_p.device)
        return torch.where(two_way, right > rival, on_top), right, rival
