"""What a store is about, in words for its report. No result depends on it, so it is in no job."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore

ABOUT = "about.json"
_TEXTS = ("title", "description")


@dataclass(frozen=True)
class Example:
    """One prompt of a condition, spelt out, since only the harness has a tokenizer."""

    ids: list[int]  # of the clean prompt, which tell whether the store still has it
    clean: str
    corrupt: str
    answers: list[str]


@dataclass(frozen=True)
class About:
    title: str | None = None
    description: str | None = None
    examples: dict[str, Example] = field(default_factory=dict)  # by condition
    warnings: list[str] = field(default_factory=list)  # about the prompts, each a sentence

    def over(self, other: "About") -> "About":
        """With whatever it lacks taken from the other."""
        return About(
            self.title or other.title,
            self.description or other.description,
            other.examples | self.examples,
            self.warnings or other.warnings,
        )


def read_about(store: Path) -> About:
    path = store / ABOUT
    if not path.exists():
        return About()
    try:
        saved = json.loads(path.read_bytes())
        examples = {name: Example(**one) for name, one in saved.get("examples", {}).items()}
        title, description = (saved.get(key) and saved[key].strip() for key in _TEXTS)
        return About(
            title, description, examples, [one.strip() for one in saved.get("warnings", [])]
        )
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; delete it, and `extract` writes it anew") from None


def write_about(store: DiskStore, about: About) -> None:
    """A store that says this already is not touched, so it may be read-only."""
    if about != read_about(store.path):
        text = json.dumps(asdict(about), ensure_ascii=False)
        store.keep_file(ABOUT, f"{text}\n".encode())
