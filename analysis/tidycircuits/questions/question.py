"""The record of a question: its verb, its plot, and what the report says of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.options import Option, options_of
from tidycircuits.questions.readings import GroupReading, Reading, by_setting
from tidycircuits.store import StoreTables
from tidycircuits.verbs.structure.factors import FACTORS

if TYPE_CHECKING:
    from plotnine import ggplot

SEVERAL_THRESHOLDS = (
    "evaluated circuits at several thresholds: give the study a list of them, or a sweep"
)

# The options that choose which results the table of a general verb is made of.
VIEW = ("ablation", "granularity", "split")
OF_CIRCUITS = ("circuits", "edges", "metrics", "outcomes")  # the tables that `size` chooses from
OF_STRUCTURE = ("edges", "scores")  # those in which `across` can make any factor the condition


class Part(StrEnum):
    """The parts of the report in their order, with their titles."""

    ANSWER = "The answer"  # on the first screen
    EVIDENCE = "The evidence"  # all later parts are the appendix
    STRUCTURE = "Structure"
    FUNCTION = "Function"
    TASK = "The task"
    REPRESENTATIONS = "Representations"
    HEADS = "Heads"
    INTERVENTIONS = "Interventions"
    ACROSS = "Across measures"
    ABSTRACTIONS = "Causal abstractions"


@dataclass(frozen=True)
class Plot:
    """How a result is drawn.

    function   a public plot's name; the function itself would load plotnine for every analysis
    options    its keyword arguments
    terms      those that are drawn, if not all, each with its label
    table      the store's table that is drawn in place of the result
    is_large   whether each setting takes so much room that only a few are legible together
    """

    function: str
    options: Mapping[str, Any] = field(default_factory=dict)
    terms: Mapping[str, str] = field(default_factory=dict)
    table: str | None = None
    is_large: bool = False

    def of(self, rows: pl.DataFrame) -> "ggplot":
        plot: ggplot = getattr(tc, self.function)(rows, **self.options)
        return plot


@dataclass(frozen=True, kw_only=True)
class InReport:
    """Where a question stands in the report, and what is said there.

    place           within the `part`; questions of one place keep the order of their records
    heading         if it is not what the question `asks`
    caption         of the question's plot, and its alternative text; {metric} is filled in. It
                    names no series that a store may lack, and the report adds a word on intervals
    context         adds to a result what its readings need from the store
    read            puts the rows of one group into words
    overall         gives one answer for all groups, for the first screen
    explains        what a reader of these rows must know, as names with their explanations
    table_note      what a reader of the table must know
    grouped         divides a result into the groups that are read
    requires        what it takes to get an estimate, beyond the table that the question `needs`
    needs_several   the result says nothing unless one of these columns varies
    only_with_folds   it is left out of other stores' reports, and of any if it cannot be answered
    """

    part: Part
    place: int
    heading: str | None = None
    caption: str = ""
    context: Callable[[StoreTables, pl.DataFrame], pl.DataFrame] | None = None
    read: Reading
    overall: Reading | None = None
    explains: Callable[[pl.DataFrame], Mapping[str, str]] | None = None
    table_note: str = ""
    grouped: Callable[[pl.DataFrame, Reading], list[GroupReading]] = by_setting
    requires: str | None = None
    needs_several: tuple[str, ...] = ()
    only_with_folds: bool = False

    def readings(self, rows: pl.DataFrame) -> list[GroupReading]:
        return self.grouped(rows, self.read)


@dataclass(frozen=True)
class Question:
    """A named analysis. `analyze`, its help, the report and the manual all read this record.

    verb            its arguments that are named after a table are filled from the store
    asks            one line for the manual, the help and the report
    needs           the table without which there is nothing to say
    table           what a general verb, which takes any frame, reads unless told otherwise
    defaults        of the verb's options; a tuple lists measures, of which a store may lack some
    across_models   whether a general verb compares models, and so is not split by them
    across_sizes    whether it compares sizes, and so sees all of them by default
    fits_folds      whether it allows for the test prompts that folds share
    returns_data    whether the rows are plain data, and not estimates
    """

    name: str
    verb: Callable[..., pl.DataFrame]
    asks: str
    needs: str
    table: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    across_models: bool = False
    across_sizes: bool = False
    fits_folds: bool = False
    returns_data: bool = False
    plot: Plot | None = None
    report: InReport | None = None

    @cached_property
    def options(self) -> dict[str, Option]:
        """What a caller of `analyze` can choose, with the defaults that hold there."""
        options = options_of(self.verb)
        for name, default in self.defaults.items():
            options[name] = replace(options[name], default=default)
        if self.table:
            options["by"] = replace(options["by"], default=None)  # `analyze` finds the groups
            options["table"] = Option("table", (str,), default=self.table)
            options |= {name: Option(name, (str,), default=None) for name in VIEW}
        if self.needs in OF_STRUCTURE and not self.table:
            options["across"] = Option("across", (str,), None, several=True, words=FACTORS)
        if "size" in options:  # all sizes share one flag; a verb's own refuses "all" itself
            options["size"] = replace(options["size"], types=(int, str))
        elif self.needs in OF_CIRCUITS:
            options["size"] = Option("size", (int, str), default=None, words=("all",))
        return options
