"""The folder of a store: which jobs it has, and how they come and go in one step.

A change that also takes jobs away is first written down in `PENDING`, and takes effect with the
rename that brings its new job in. From then on readers pass over the jobs that it lists, and if
its writer is killed, the next one clears them away.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.jobs import CLAIMS, RECORD

FORMAT = 2  # the newest. A store has the first until it gets a job that needs more
MARKER = "tidycircuits.json"
PENDING = "pending.json"
DAMAGED = "damaged"

_LOCK_SECONDS = 60
_JOB = re.compile(r".+?-[0-9a-f]{16}")
_STRAY = re.compile(r"(?i)\..*|~\$.*|@eadir|__macosx|thumbs\.db|desktop\.ini|icon\r?|lost\+found")


StoreLike = str | os.PathLike[str]  # an open store is path-like too


def store_folder(store: StoreLike) -> Path:
    """The folder that an argument names, whether it is a path or an open store."""
    if not isinstance(store, str | os.PathLike):
        raise InputError(f"expected a store or the path of its folder, not {type(store).__name__}")
    return Path(store)


def is_stray(name: str) -> bool:
    """Whether a file is hidden, or one that systems and sync tools leave in any folder."""
    return bool(_STRAY.fullmatch(name))


class StoreFolder:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self.format = 1
        if not path.exists():
            if not create:
                raise InputError(f"{path}: no such store; `import` and `extract` make one")
            return
        if path.is_dir():
            names = [child.name for child in path.iterdir()]
            if MARKER in names:
                self.format = _checked_format(path / MARKER)
                return
            if create and all(map(is_stray, names)):
                return
        cure = "; name a new or empty folder" if create else ""
        raise InputError(f"{path} is not a tidycircuits store: it has no {MARKER}{cure}")

    def job(self, name: str) -> Path:
        return self.path / "jobs" / name

    def job_names(self, known: Mapping[str, object]) -> set[str]:
        """Sync tools leave copies such as `NAME 2`, which count only if the original is gone."""
        try:
            listed = set(os.listdir(self.path / "jobs"))  # noqa: PTH208 (ten times as fast)
        except FileNotFoundError:
            return set()
        names = listed & known.keys()
        for name in listed - names:
            match = _JOB.match(name)
            if is_stray(name) or not self.job(name).is_dir():
                continue
            original = match[0] if match else None
            if original == name or (original not in listed and (self.job(name) / RECORD).exists()):
                names.add(name)
        change = self._pending()
        if change and (change["job"] is None or change["job"] in names):
            names -= {*change["remove"], *change["set_aside"]}
        return names

    def work_file(self, name: str) -> Path:
        (self.path / ".work").mkdir(parents=True, exist_ok=True)
        return self.path / ".work" / name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for what is not yet committed. The store is made if it does not exist."""
        folder = self.path / ".work" / uuid.uuid4().hex
        try:
            folder.mkdir(parents=True)
            if not (self.path / MARKER).exists():
                self._place(MARKER, {"format": self.format}, folder)
            yield folder
        except OSError as error:
            cause = f"{self.path}: cannot write to the store ({error.strerror or error})"
            raise OSError(error.errno, cause) if error.errno else OSError(cause) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def locked(self, scratch: Path) -> Iterator[None]:
        """One writer at a time checks and moves jobs."""
        with self._acquired():
            self._settle(scratch)
            yield

    def _acquired(self) -> AbstractContextManager[object]:
        """Without `flock`, a lock outlives its process. So wait only while jobs come or go."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / ".lock")
        before = None
        for seconds in chain([0], repeat(_LOCK_SECONDS)):
            with suppress(Timeout):
                return lock.acquire(timeout=seconds)
            if before == (now := self.job_names({})):
                break
            before = now
        raise InputError(
            f"{lock.lock_file} has been locked for {_LOCK_SECONDS} seconds, in which the store has "
            "not changed. If no other command is writing to it, delete that file; then repeat this"
        )

    def change(
        self, scratch: Path, add: Sequence[Path], remove: Sequence[str], set_aside: Sequence[str]
    ) -> None:
        """Under the lock. All but the last of `add` must only repeat rows that the store has."""
        (self.path / "jobs").mkdir(exist_ok=True)
        if self.format < FORMAT and any((folder / CLAIMS).exists() for folder in add):
            self._place(MARKER, {"format": FORMAT}, scratch)
            self.format = FORMAT
        if remove or set_aside:
            last = add[-1].name if add else None
            self._place(PENDING, {"job": last, "remove": remove, "set_aside": set_aside}, scratch)
        try:
            for folder in add:
                folder.rename(self.job(folder.name))
            sync(self.path / "jobs")
        finally:
            with suppress(OSError):  # readers already see the outcome
                self._settle(scratch)

    def _settle(self, scratch: Path) -> None:
        """Finish the pending change if it has taken effect, and otherwise forget it."""
        change = self._pending()
        if not change:
            return
        if change["job"] is None or self.job(change["job"]).is_dir():
            for key, where in (("remove", scratch), ("set_aside", self.path / DAMAGED)):
                for name in filter(lambda name: self.job(name).exists(), change[key]):
                    where.mkdir(exist_ok=True)
                    self.job(name).rename(where / f"{name}.{uuid.uuid4().hex[:6]}")
            sync(self.path / "jobs")
        (self.path / PENDING).unlink()

    def _pending(self) -> dict[str, Any] | None:
        try:
            change = json.loads((self.path / PENDING).read_bytes())
            if any(Path(name).name != name for name in change["remove"] + change["set_aside"]):
                raise ValueError
            return {key: change[key] for key in ("job", "remove", "set_aside")}
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.path / PENDING} is damaged; delete it") from None

    def _place(self, name: str, content: object, scratch: Path) -> None:
        (scratch / name).write_text(json.dumps(content) + "\n")
        sync(scratch / name)
        (scratch / name).replace(self.path / name)
        sync(self.path)


def sync(path: Path) -> None:
    """Wait for the disk, so that a power cut cannot leave a committed job without its bytes."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not path.is_dir():  # some network file systems cannot do it for a folder
                raise
        finally:
            os.close(descriptor)


def _checked_format(marker: Path) -> int:
    try:
        stated = int(json.loads(marker.read_bytes())["format"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{marker} is damaged: it should read {{"format": {FORMAT}}}') from None
    if stated > FORMAT:
        raise InputError(
            f"{marker.parent} has store format {stated}, and this release reads up to format "
            f"{FORMAT}; upgrade tidycircuits"
        )
    return stated
