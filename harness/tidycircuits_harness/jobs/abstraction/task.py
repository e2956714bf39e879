"""A task as a causal abstraction sees it: variables, high-level models, and prompts."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.kinds.abstractions import Ints

MAX_PROMPTS = 4096
MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class Prompt:
    """A text, and the value that each variable has in it.

    Nothing is fitted on `shift` prompts, which put the task in other words. Prompts that share a
    `unit`, such as a noun, stay together in one of the train, validation and test splits, and count
    as one in every bound. A prompt that names no unit is a unit of its own.
    """

    text: str
    values: Mapping[str, Hashable]
    shift: bool = False
    unit: Hashable = None


class Task:
    """`variables` gives each variable's values. A hypothesis is a high-level model: a function
    from the variables, by name, to the answer, which must be one token.

    The model's answer is its likeliest token, without spaces; with `forced_choice`, the likeliest
    of those that some hypothesis gives. A claim is about new units like these, unless the prompts
    are a `closed` set: it then covers their held-out tuples alone, which are all measured.
    """

    def __init__(
        self,
        name: str,
        *,
        variables: Mapping[str, Sequence[Hashable]],
        hypotheses: Mapping[str, Callable[..., str]],
        prompts: Sequence[Prompt],
        forced_choice: bool = False,
        closed: bool = False,
    ) -> None:
        self.name = name
        self.prompts = list(prompts)
        self.forced_choice = forced_choice
        self.closed = closed
        self.variables = {variable: list(values) for variable, values in variables.items()}
        self._check_names(hypotheses)
        self.sizes = [len(values) for values in self.variables.values()]
        self._check_sizes()
        # A combination of values is numbered with the first variable as its leading digit.
        self.strides = np.array([prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))])
        self.values = np.array([self._indices(prompt) for prompt in self.prompts]).T  # [V, n]
        self.shift = np.array([bool(prompt.shift) for prompt in self.prompts])
        self._check_prompts()
        self.units = self._numbered_units()

        said = {name: self._tabulate(name, model) for name, model in hypotheses.items()}
        self.answers = list(dict.fromkeys(answer for row in said.values() for answer in row))
        if len(self.answers) < 2:
            raise InputError(f"the hypotheses always answer {self.answers[0]!r}; a task needs two")
        index = {answer: i for i, answer in enumerate(self.answers)}
        self.hypotheses = {name: np.array([index[a] for a in row]) for name, row in said.items()}

    def _numbered_units(self) -> Ints:
        """Those that have prompts without a shift come first."""
        keys = [(0, i) if p.unit is None else (1, p.unit) for i, p in enumerate(self.prompts)]
        in_order = dict.fromkeys(keys[i] for i in np.argsort(self.shift, kind="stable"))
        number = {key: i for i, key in enumerate(in_order)}
        return np.array([number[key] for key in keys])

    def _check_names(self, hypotheses: Mapping[str, object]) -> None:
        for kind, given in (("variable", self.variables), ("hypothesis", hypotheses)):
            if not given:
                raise InputError(f"the task {self.name} has no {kind}")
            for name in given:
                if not str(name).isidentifier():
                    raise InputError(f"the {kind} {name!r} needs a name of letters, digits and _")

    def _check_sizes(self) -> None:
        for name, values in self.variables.items():
            if len(set(values)) < max(2, len(values)):
                raise InputError(f"the variable {name} needs two or more values, without repeats")
        n = prod(self.sizes)
        if n > MAX_COMBINATIONS:
            raise InputError(
                f"the values have {n:,} combinations; the limit is {MAX_COMBINATIONS:,}"
            )
        if len(self.prompts) > MAX_PROMPTS:
            raise InputError(
                f"there are {len(self.prompts):,} prompts; the limit is {MAX_PROMPTS:,}"
            )

    def _check_prompts(self) -> None:
        if self.shift.all() or not self.shift.any():
            raise InputError("a task needs prompts with shift=True, in other words, and without")
        text, count = Counter(prompt.text for prompt in self.prompts).most_common(1)[0]
        if count > 1:
            raise InputError(f"the prompt {text!r} is given {count} times")

    def _indices(self, prompt: Prompt) -> list[int]:
        if not isinstance(prompt, Prompt):
            raise InputError(f"the prompt {prompt!r} must be a Prompt(text, values)")
        if set(prompt.values) != set(self.variables):
            raise InputError(
                f"the prompt {prompt.text!r} has values for {', '.join(prompt.values) or 'nothing'}"
                f", but the variables are {', '.join(self.variables)}"
            )
        for name, values in self.variables.items():
            value = prompt.values[name]
            if value not in values:
                hint = suggest(str(value), map(repr, values))
                raise InputError(f"in the prompt {prompt.text!r}, {name} is {value!r}; {hint}")
        return [values.index(prompt.values[name]) for name, values in self.variables.items()]

    def _tabulate(self, name: str, model: Callable[..., str]) -> list[str]:
        """Readouts can give any combination, so a hypothesis must answer for all of them."""
        answers = []
        for values in product(*self.variables.values()):
            arguments = dict(zip(self.variables, values, strict=True))
            try:
                answer = model(**arguments)
            except Exception as error:
                raise InputError(
                    f"the hypothesis {name} fails on {arguments}: {error!r}"
                ) from error
            if not isinstance(answer, str) or len(answer.split()) != 1:
                raise InputError(
                    f"the hypothesis {name} gives {answer!r} on {arguments}, not a word"
                )
            answers.append(answer.strip())
        return answers
