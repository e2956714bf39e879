"""Ship a store as an example: python data/make_example.py STORE NAME [--thin]

Jobs of one kind, model, method and seed become one job, so that the example has few files. Their
tables and seconds are kept, and of their settings those that they share. The scores of single
prompts are rounded.
"""

import shutil
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tidycircuits_schemas.store.about import read_about, write_about
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of, entry_name, without_entries
from tidycircuits_schemas.store.jobs import JOINED, Job, Recipe
from tidycircuits_schemas.store.trimming import trimmed
from tidycircuits_schemas.tables import TABLES

Tables = dict[str, pa.Table]

_APART = ("model", "method", "seed")
_LEFT_OUT = (
    "This example is a thinned copy of its study's store. Of the activations it keeps only the "
    "residual stream after layer 3, for the first 50 prompts of each set, and of attention and "
    "attribution the first 25, so those sections rest on less than the study measured. Controls "
    "keep their metrics but no outcomes, and random circuits no edges."
)


def thinning(circuits: pa.Table) -> Callable[[Tables], Tables]:
    """What `_LEFT_OUT` describes. Trained weights go too."""

    def of_kind(*kinds: str) -> pa.Array:
        return circuits.filter(pc.field("kind").isin(kinds))["circuit_id"]

    def among(*kinds: str) -> pc.Expression:
        return pc.field("circuit_id").isin(of_kind(*kinds))

    random = of_kind("random", "core_plus_random", "without_random").to_pylist()
    gone, prompt = {entry_name("edges", circuit) for circuit in random}, pc.field("prompt")
    usual = (pc.field("ablation") == "resample") & (pc.field("granularity") == "edge")
    stream = (pc.field("site") == "residual") & (pc.field("layer") == 3)
    kept = {
        "activations": among("full") & stream & (prompt < 50),
        "attention": prompt < 25,
        "attribution": prompt < 25,
        "outcomes": among("full", "empty", "discovered") & usual,
        "das_bases": pc.scalar(False),
        "weights": pc.scalar(False),
    }

    def thin(tables: Tables) -> Tables:
        tables = {n: rows.filter(kept[n]) if n in kept else rows for n, rows in tables.items()}
        if "attention" in tables:
            tables["attention"] = tables["attention"].drop_columns("weights")
        return trimmed(tables, gone)

    return thin


def merged_tables(store: DiskStore, jobs: Sequence[Job]) -> Tables:
    parts = defaultdict(list)
    for job in jobs:
        repeats = {unit for unit in job.claims if store.owner(unit) is not job}
        for name in job.n_rows:
            rows = job.read(name)
            if repeats and TABLES[name].entry:
                rows = without_entries(TABLES[name], rows, repeats)
            parts[name].append(rows)
    tables = {n: pa.concat_tables(some, promote_options="default") for n, some in parts.items()}
    if "circuits" in tables:
        rows = tables["circuits"].sort_by([("n_edges", "descending")]).to_pylist()
        once = {row["circuit_id"]: row for row in reversed(rows)}
        tables["circuits"] = pa.Table.from_pylist(list(once.values()), tables["circuits"].schema)
    return tables


def rounded(tables: Tables) -> Tables:
    """Each prompt's scores to 8 significant bits, which takes under half the room."""
    if "prompt_scores" not in tables:
        return tables
    rows = tables["prompt_scores"]
    vectors = rows["vector"].combine_chunks()
    fractions, exponents = np.frexp(vectors.values.to_numpy())
    values = np.ldexp(np.round(fractions * 256) / 256, exponents)
    column = type(vectors).from_arrays(vectors.offsets, values, vectors.type)
    place = rows.schema.get_field_index("vector")
    return tables | {"prompt_scores": rows.set_column(place, rows.field(place), column)}


def shared(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in records[0].items() if all(other.get(k) == v for other in records)}


def squeeze(file: Path) -> None:
    """The same rows in fewer bytes, by settings that are too slow for a running study."""
    rows, options = pq.read_table(file), {"compression": "zstd", "compression_level": 17}
    for use_dictionary in (True, False):
        smaller = pa.BufferOutputStream()
        pq.write_table(
            rows,
            smaller,
            use_dictionary=use_dictionary,
            max_rows_per_page=max(len(rows), 1),
            data_page_size=1 << 26,
            write_page_checksum=True,
            **options,
        )
        if smaller.tell() < file.stat().st_size:
            file.write_bytes(smaller.getvalue())


def make_example(path: Path, target: Path, *, thin: bool = False) -> None:
    store, groups = DiskStore(path), defaultdict(list)
    for job in store.jobs.values():
        groups[job.recipe.kind, *(job.recipe.settings.get(name) for name in _APART)].append(job)
    reduce = thinning(store.read("circuits")) if thin else dict
    merged = [(jobs, rounded(reduce(merged_tables(store, jobs)))) for jobs in groups.values()]
    held = {unit: digest for _, tables in merged for unit, digest in claims_of(tables).items()}

    shutil.rmtree(target, ignore_errors=True)
    example = DiskStore(target, create=True)
    for jobs, tables in merged:
        if tables:
            inputs = dict(pair for job in jobs for pair in job.recipe.inputs.items() & held.items())
            settings = shared([job.recipe.settings for job in jobs])
            settings.pop(JOINED, None)
            n_jobs = sum(job.recipe.n_jobs for job in jobs)
            provenance = shared([job.provenance for job in jobs]) | {"merged_jobs": n_jobs}
            provenance["seconds"] = round(sum(j.provenance.get("seconds", 0) for j in jobs), 2)
            provenance |= {"left_out": _LEFT_OUT} if thin else {}
            recipe = Recipe(jobs[0].recipe.kind, settings, dict(sorted(inputs.items())))
            example.commit(recipe, tables, provenance)
    write_about(example, read_about(path))
    for file in target.rglob("*.parquet"):
        squeeze(file)
    shutil.rmtree(target / ".work")
    (target / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("name")
    parser.add_argument("--thin", action="store_true", help="leave out the bulk")
    given = parser.parse_args()
    stores = Path(__file__).parent / "tidycircuits_data" / "stores"
    make_example(given.store, stores / given.name, thin=given.thin)
