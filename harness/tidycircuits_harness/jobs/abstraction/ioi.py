"""Indirect object identification, the task of the three built-in settings."""

from collections.abc import Callable
from itertools import permutations

from tidycircuits_harness.jobs.abstraction.task import Prompt, Task

NAMES = ("Alice", "Bob", "Carol", "Dave", "Eve", "Frank", "Grace", "Henry")
HYPOTHESES: dict[str, Callable[..., str]] = {
    "H_true_other": lambda N1, N2, R: N2 if R == 1 else N1,
    "H_first": lambda N1, N2, R: N1,
    "H_second": lambda N1, N2, R: N2,
    "H_rep": lambda N1, N2, R: N1 if R == 1 else N2,
}
_TEMPLATES = {
    False: "When {} and {} met, {} gave a gift to",
    True: "After {} and {} spoke, {} handed a note to",
}


def ioi_task(setting: str, n_names: int) -> Task:
    """N1 and N2 are two different names, and R says which of them is repeated."""
    names = NAMES[:n_names]
    prompts = [
        Prompt(
            template.format(*pair, pair[r - 1]),
            {"N1": pair[0], "N2": pair[1], "R": r},
            shift=shift,
            unit=frozenset(pair),
        )
        for shift, template in _TEMPLATES.items()
        for pair in permutations(names, 2)
        for r in (1, 2)
    ]
    variables = {"N1": names, "N2": names, "R": (1, 2)}
    return Task(setting, variables=variables, hypotheses=HYPOTHESES, prompts=prompts, closed=True)
