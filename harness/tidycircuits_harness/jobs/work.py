"""A piece of work: what it needs, what it makes, what it costs and how to do it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tidycircuits_harness.jobs.session import Bench
from tidycircuits_schemas.store.jobs import Recipe, digest


class Cost(NamedTuple):
    """Rough figures, for the dry run and for dealing out work."""

    flops: float
    memory: float  # bytes at the peak once the model is loaded, weights included
    written: float = 0  # bytes, where they are worth a mention
    prompts: int = 0  # if it holds all its prompts at once, how many
    chunked: bool = True  # whether a smaller chunk shrinks its memory much


@dataclass(frozen=True)
class Work:
    """Any process that plans the same study makes the same pieces, so they travel by `id`."""

    kind: str  # its row in the dry run
    model: str
    label: str  # its line of progress
    makes: tuple[str, ...]  # it is done once the store has these units
    run: Callable[[Bench], str]  # commits what is lacking, and says in a few words what it found
    cost: Callable[[], Cost]
    needs: tuple[str, ...] = ()  # units that other work makes first
    recipe: Recipe | None = None  # if given, units that were made with other settings clash
    deciding: tuple[str, ...] = ()  # if given, only these settings of the recipe can clash
    dealt: bool = False  # gets a shard of its own, and not the one that makes what it needs
    first: bool = False  # runs before the rest of the study
    outdated: tuple[str, ...] = ()  # stored units that it supersedes, which go without asking

    @property
    def id(self) -> str:
        return digest(self.makes)

    def agrees_with(self, stored: Recipe) -> bool:
        own = self.recipe.settings if self.recipe else stored.settings
        return all(
            own.get(name) == stored.settings.get(name)
            for name in self.deciding or {*own, *stored.settings}
        )
