"""A store's tables as Polars frames."""

from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from tidycircuits.core.activations import activation_jobs, collected, scan_activations
from tidycircuits.core.design import average_outcomes
from tidycircuits.core.frames import natural
from tidycircuits.core.scored import ScoredCircuits, stored_scores
from tidycircuits.core.shapes import shapes
from tidycircuits_data import examples
from tidycircuits_schemas.kinds.metrics import TWO_WAY_CHANCE
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.store.folder import MARKER, StoreLike, store_folder
from tidycircuits_schemas.tables import CIRCUITS, IDENTITY, METRICS, table_named


def as_store(store: StoreLike) -> "StoreTables":
    """An open store as it is, with the tables that it has read. Anything else is opened."""
    return store if isinstance(store, StoreTables) else StoreTables(store)


def disk_of(store: "StoreTables") -> DiskStore:
    """What lies under an open store, which is no part of its public interface."""
    return store._disk


def scored_circuits(store: "StoreTables") -> ScoredCircuits:
    return store._scored


def locate(store: StoreLike) -> Path:
    """A store's folder. The name of an example will do, unless a store here has that name."""
    path = store_folder(store)
    if (path / MARKER).exists():
        return path
    return examples().get(str(store), path)


class StoreTables:
    """Tables in flat form: the circuit's columns stand in place of its id. Each is read once."""

    def __init__(self, path: StoreLike) -> None:
        self.path = locate(path)
        self._disk = DiskStore(self.path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def n_rows(self, name: str) -> int:
        """The length of a table. Only `circuits`, which jobs repeat, and `models` are read."""
        if name in ("models", "circuits"):
            return len(self.table(name))
        jobs = activation_jobs(self._disk) if name == "activations" else self._disk.jobs.values()
        return sum(job.n_rows.get(name, 0) for job in jobs)

    def table(self, name: str) -> pl.DataFrame:
        """The rows of a table as stored, in the order of its key."""
        if name == "models":
            return self.models
        if name == "conditions":
            return self.conditions
        table = table_named(name)
        if name == "activations":
            return collected(self.activations.select(table.flat.names)).sort(table.flat.key)
        rows = self._stored_circuits if name == "circuits" else self._read(name)
        if "circuit_id" in table.key and name != "circuits":
            circuits = self._stored_circuits.select("circuit_id", *IDENTITY).sort(IDENTITY)
            rows = circuits.join(rows.sort(table.key), "circuit_id", maintain_order="left_right")
            return rows.select(table.flat.names)
        return rows.select(table.flat.names).sort(table.flat.key)

    @cached_property
    def models(self) -> pl.DataFrame:
        """One row per model whose shape is known, from the store or by its name."""
        labels = self.circuits["model"]
        described = self._read("models")
        if set(labels) <= set(described["model"]):
            return shapes(labels, described)
        return shapes(labels, described, self.edges)  # whose ports tell what a name does not

    @cached_property
    def conditions(self) -> pl.DataFrame:
        """Every condition that the store mentions, by rank, with the unranked ones last."""
        stored = self._read("conditions")
        others = pl.concat([self.prompts["condition"], self.circuits["condition"]]).drop_nulls()
        rows = pl.concat([stored, others.to_frame()], how="diagonal").unique(
            "condition", keep="first"
        )
        by_label = sorted(range(len(rows)), key=lambda i: natural(rows["condition"][i]))
        return rows[by_label].sort("rank", nulls_last=True, maintain_order=True)

    @cached_property
    def prompts(self) -> pl.DataFrame:
        return self.table("prompts")

    @cached_property
    def circuits(self) -> pl.DataFrame:
        """With `n_prompts`, how many prompts a circuit was found on, if its job recorded that."""
        rows = self._stored_circuits
        counts = list(map(self._n_prompts, rows["circuit_id"]))
        rows = rows.with_columns(n_prompts=pl.Series(counts, dtype=pl.Int64))
        return rows.select(*CIRCUITS.flat.names, "n_prompts").sort(CIRCUITS.flat.key)

    @cached_property
    def edges(self) -> pl.DataFrame:
        return self.table("edges")

    @cached_property
    def scores(self) -> pl.DataFrame:
        return self.table("scores")

    @cached_property
    def nodes(self) -> pl.DataFrame:
        return self.table("nodes")

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """With the `chance` of a two-way task filled in from its prompts."""
        return self._with_chance(self.table("outcomes"), pl.lit(True))

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """The stored metrics, and where one has no row, the mean of its outcomes.

        The `chance` of a two-way task's accuracy is filled in from its prompts.
        """
        rows = pl.concat([self.table("metrics"), average_outcomes(self.outcomes)], how="diagonal")
        rows = rows.unique(METRICS.flat.key, keep="first").sort(METRICS.flat.key)
        return self._with_chance(rows, pl.col("metric") == "accuracy")

    @cached_property
    def prompt_scores(self) -> pl.DataFrame:
        return self.table("prompt_scores")

    @cached_property
    def prompt_edges(self) -> pl.DataFrame:
        return self.table("prompt_edges")

    @cached_property
    def choices(self) -> pl.DataFrame:
        """The sizes at which `analyze` and the report look, unless told otherwise."""
        return self.table("choices")

    @cached_property
    def swaps(self) -> pl.DataFrame:
        return self.table("swaps")

    @cached_property
    def activations(self) -> pl.LazyFrame:
        """Lazy, since it may not fit in memory: filter it to a layer, and then collect."""
        return scan_activations(self._disk)

    @cached_property
    def attention(self) -> pl.DataFrame:
        return self.table("attention")

    @cached_property
    def lens(self) -> pl.DataFrame:
        return self.table("lens")

    @cached_property
    def attribution(self) -> pl.DataFrame:
        return self.table("attribution")

    @cached_property
    def copying(self) -> pl.DataFrame:
        return self.table("copying")

    @cached_property
    def interchange(self) -> pl.DataFrame:
        return self.table("interchange")

    @cached_property
    def das(self) -> pl.DataFrame:
        return self.table("das")

    @cached_property
    def das_bases(self) -> pl.DataFrame:
        return self.table("das_bases")

    @cached_property
    def lesions(self) -> pl.DataFrame:
        return self.table("lesions")

    @property
    def jobs(self) -> list[dict[str, Any]]:
        """Each job's id, kind, settings and provenance."""
        return [
            {"id": name, "kind": job.recipe.kind, "settings": job.recipe.settings, **job.provenance}
            for name, job in self._disk.jobs.items()
        ]

    @cached_property
    def _stored_circuits(self) -> pl.DataFrame:
        """Nearly every job repeats some of these, and most tables are joined to them."""
        return self._read("circuits")

    @cached_property
    def _scored(self) -> ScoredCircuits:
        return stored_scores(self._disk)

    def _n_prompts(self, circuit_id: str) -> int | None:
        of_edges = self._disk.owner(entry_name("edges", circuit_id))
        job = of_edges or self._disk.owner(entry_name("scores", circuit_id))
        return job.recipe.settings.get("prompts") if job else None

    def _with_chance(self, results: pl.DataFrame, is_accuracy: pl.Expr) -> pl.DataFrame:
        two_way = pl.col("two_way").fill_null(False).mean()
        shares = self.prompts.group_by("condition").agg(two_way).filter(pl.col("two_way") > 0)
        levels = {name: share * TWO_WAY_CHANCE for name, share in shares.rows()}
        known = pl.col("test_condition").replace_strict(
            levels, default=None, return_dtype=pl.Float64
        )
        return results.with_columns(pl.col("chance").fill_null(pl.when(is_accuracy).then(known)))

    def _read(self, name: str) -> pl.DataFrame:
        return pl.DataFrame(self._disk.read(name))
