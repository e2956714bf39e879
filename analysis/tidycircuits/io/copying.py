"""A copy of a store that is light enough to send or publish."""

import shutil
import uuid
from pathlib import Path

from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import MARKER, DiskStore


def copy_store(store: StoreTables, folder: str | Path, *, with_activations: bool = False) -> None:
    """Copy a store's finished jobs to a new folder, by default without those of activations.

    The copy is a whole store, which `extract` can complete. Activations that were imported
    together with other tables are one job with them, and stay.
    """
    folder = Path(folder)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists already; name a new or empty folder")
    partial = folder.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.mkdir(parents=True)
        shutil.copyfile(store.path / MARKER, partial / MARKER)
        for name, job in DiskStore(store.path).jobs.items():
            if with_activations or job.n_rows.keys() - {"circuits"} != {"activations"}:
                shutil.copytree(job.folder, partial / "jobs" / name)
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
