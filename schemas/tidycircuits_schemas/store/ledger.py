"""Notes on the work that a study still lacks, so that `status` can list it without the harness.

They are no part of a store's data, and go once the work is done.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest


@dataclass(frozen=True)
class Undone:
    """A note on a piece of work. It is done once the store has the entries that it `makes`."""

    label: str
    makes: Sequence[str]
    cause: str | None = None  # why it failed
    final: bool = False  # whether trying again would fail alike


class Ledger:
    def __init__(self, store: DiskStore) -> None:
        self._store = store

    def expect(self, study: Path, missing: Sequence[Undone]) -> None:
        self._write(f"missing-{digest(study.name)}", missing)

    def fail(self, note: Undone) -> None:
        self._write(f"failed-{digest(note.makes)}", [note])

    def clear(self, makes: Sequence[str]) -> None:
        """Forget a failure."""
        self._write(f"failed-{digest(makes)}", [])

    def failure(self, makes: Sequence[str]) -> Undone | None:
        return next(self._read(f"failed-{digest(makes)}"), None)

    def announce(self, label: str | None) -> None:
        """Note where work has been sent, or with None that it is back."""
        self._write("sent", [Undone(label, [])] if label else [])

    def announced(self) -> str | None:
        return next((note.label for note in self._read("sent")), None)

    def undone(self) -> list[Undone]:
        """What the studies last run lack, each with its cause if it failed."""
        failed = {tuple(note.makes): note for note in self._read("failed-*")}
        wanted = {tuple(note.makes): note for note in self._read("missing-*")}
        return [
            failed.get(makes, note)
            for makes, note in wanted.items()
            if not all(map(self._store.owner, makes))
        ]

    def _read(self, pattern: str) -> Iterator[Undone]:
        for path in sorted((self._store.path / ".work").glob(f"{pattern}.json")):
            try:
                yield from [Undone(**note) for note in json.loads(path.read_bytes())]
            except (OSError, ValueError, TypeError):  # removed meanwhile, or cut short by a crash
                continue

    def _write(self, name: str, notes: Sequence[Undone]) -> None:
        if not notes:
            (self._store.path / ".work" / f"{name}.json").unlink(missing_ok=True)
            return
        partial = self._store.work_file(uuid.uuid4().hex)
        partial.write_text(json.dumps([asdict(note) for note in notes]), encoding="utf-8")
        partial.replace(self._store.work_file(f"{name}.json"))
