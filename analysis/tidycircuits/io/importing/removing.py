"""Taking an import back."""

from pathlib import Path

from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.disk import DiskStore


def remove_import(store: str | Path, name: str, *, with_derived: bool = False) -> None:
    """Remove an import from a store, by the name that `status` lists.

    If anything was measured or derived from it, that is refused unless `with_derived`.
    """
    disk = DiskStore(Path(store))
    imports = {id_: job for id_, job in disk.jobs.items() if job.recipe.kind == "import"}
    if name not in imports:
        hint = suggest(name, imports) if imports else "it has none"
        raise InputError(f"{store} has no import {name!r}; {hint}")
    if (derived := disk.dependants(name)) and not with_derived:
        raise InputError(
            f"{store}: {len(derived)} jobs were computed from {name}; pass --with-derived to "
            "remove them too"
        )
    disk.remove_job(name)
