"""The section [task] of a study file."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tidycircuits_harness.study.section import Count, Label, Section, Seed, Several, or_object
from tidycircuits_schemas.reading.given import GivenTable

if TYPE_CHECKING:
    PromptSource = str | GivenTable
else:
    PromptSource = Annotated[Label, or_object(GivenTable)]

_FILE_KEYS = {"columns", "condition_columns", "group", "most_prompts", "drop", "spaces"}
_FILE_KEYS |= {"n_draws", "shares", "folds", "split", "twins", "chat", "reply"}
_LSC_KEYS = {"token_counts", "standalone_counts"}


def _hyphenated(name: str) -> str:
    """As the table of built-in tasks spells a name: `Greater_Than` is `greater-than`."""
    return re.sub(r"[\s_-]+", "-", name.lower())


class Splits(Section):
    train: Count = Field(default=1050, le=100_000)
    validation: int = Field(default=225, ge=0, le=100_000)
    test: Count = Field(default=225, le=100_000)


class Shares(Section):
    train: float = Field(gt=0, allow_inf_nan=False)
    validation: float = Field(default=0, ge=0, allow_inf_nan=False)
    test: float = Field(gt=0, allow_inf_nan=False)


class Columns(Section):
    clean: Label | None = None
    corrupt: Label | None = None
    answer: Label | None = None
    wrong: Label | None = None
    condition: Label | None = None
    draw: Label | None = None
    split: Label | None = None


class TaskSection(Section):
    prompts: Several[PromptSource] | None = None
    builtin: Annotated[Label, AfterValidator(_hyphenated)] | None = None
    conditions: Several[Label] | None = None
    draws: Several[Seed] | None = None
    ranks: dict[str, int] = {}
    scoring: Literal["top-1", "two-way", "auto"] | None = None
    require_ability: bool = False
    bos: bool = True
    chat: bool = False
    reply: str | None = Field(default=None, max_length=10_000)
    seed: Seed = 0
    splits: Splits = Splits()
    token_counts: Label | None = None
    standalone_counts: Label | None = None
    columns: Columns = Columns()
    condition_columns: Several[Label] | None = None
    twins: Several[Label] | None = None
    group: Label | None = None
    most_prompts: Count | None = None
    folds: int | None = Field(default=None, ge=3, le=20)
    n_draws: int | None = Field(default=None, ge=1, le=100)
    shares: Shares = Shares(train=0.7, validation=0.15, test=0.15)
    split: Literal["train", "validation", "test"] | None = None
    drop: Several[Literal["misaligned", "multi-token"]] = []
    spaces: Literal["check", "keep", "tidy"] = "check"

    @property
    def files(self) -> str:
        """The task's files, for a message."""
        return " with ".join(map(str, self.prompts or []))

    @model_validator(mode="after")
    def _keys_fit_the_source(self) -> Self:
        given = self.model_fields_set
        if (self.prompts is None) == (self.builtin is None):
            raise ValueError('give either prompts = "FILE" or builtin = "NAME"')
        if self.prompts and "splits" in given:
            raise ValueError("splits applies only to a built-in task; a file is split by shares")
        if self.builtin != "lsc" and given & _LSC_KEYS:
            raise ValueError(f"{min(given & _LSC_KEYS)} applies only to the built-in task lsc")
        if self.builtin and given & _FILE_KEYS:
            raise ValueError(f"{min(given & _FILE_KEYS)} applies only to a task file")
        if self.folds and (idle := given & {"n_draws", "shares", "draws", "split"}):
            raise ValueError(f"folds make the draws and the splits, so remove {min(idle)}")
        if self.split and (idle := given & {"n_draws", "shares"}):
            raise ValueError(f"with split, no row is dealt at random, so remove {min(idle)}")
        if self.twins and (
            self.condition_columns or self.columns.corrupt or len(self.prompts or []) > 1
        ):
            raise ValueError(
                "twins makes a condition of each of its columns, so it takes one file, and no "
                "other column for the condition or the corrupt prompt"
            )
        if self.reply and not self.chat:
            raise ValueError("reply is how a chat model starts its answer, so it needs chat")
        if self.chat and not self.bos:
            raise ValueError("with chat, the template decides on BOS, so it cannot be turned off")
        if self.builtin == "lsc" and not self.bos:
            raise ValueError("the task lsc always starts with BOS")
        return self
