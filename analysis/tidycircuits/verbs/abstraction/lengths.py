"""Code lengths: the bits that name an abstraction, and the bits that it leaves unexplained."""

from functools import cached_property
from weakref import WeakKeyDictionary

import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits.store import StoreTables
from tidycircuits.verbs.abstraction.frontier import Resampled, resample_groups
from tidycircuits.verbs.abstraction.hits import score_tuples
from tidycircuits.verbs.abstraction.tables import GRID_CELL, RunTables, Tables, read_tables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import (
    CODEBOOKS,
    SCORED_SPLITS,
    n_parameters,
    structural_bits,
)

_KEPT: WeakKeyDictionary[StoreTables, dict[str, "Scored"]] = WeakKeyDictionary()
_MISSES = (~pl.col("hit")).sum()


def error_rate(misses: pl.Expr, n: pl.Expr, n_outputs: int) -> pl.Expr:
    """The miss rate on validation, kept away from 0 and from that of guessing."""
    least = pl.max_horizontal(1e-4, 1 / (10 * n))
    return (misses / n).clip(least, 1 - 1 / n_outputs - least)


def residual_bits(misses: pl.Expr, n: pl.Expr, epsilon: pl.Expr, n_outputs: int) -> pl.Expr:
    return (n - misses) * -(1 - epsilon).log(2) + misses * -(epsilon / (n_outputs - 1)).log(2)


class Scored:
    """A run with its hits. Nothing here depends on the bins, so a sensitivity table shares it."""

    def __init__(self, run: RunTables) -> None:
        self.run, self.hits = run, score_tuples(run)
        self._resampled: dict[int, Resampled] = {}

    def records(self, codebook: str) -> pl.DataFrame:
        """A row per record, with its cell, sites and code lengths."""
        check_choice("codebook", str(codebook), CODEBOOKS)
        run, rows = self.run, self._residuals
        locked_rows = run.tuples.filter(pairing="real", split="train")
        sizes = {
            "n_hypotheses": run.hypotheses["hypothesis"].n_unique(),
            "n_variables": run.variables["variable"].n_unique(),
            "n_sites": run.row["n_sites"],
            "n_train": len(locked_rows) or len(run.inputs.filter(readout_split="train")),
        }
        cells = rows.select("hyper", "budget", "n_parameters").rows()
        bits = [structural_bits(*cell, **sizes, codebook=codebook) for cell in cells]
        return rows.with_columns(l_struct=pl.Series(bits, dtype=pl.Float64))

    def resampled(self, seed: int | None) -> Resampled:
        """Each record's test bits under each bootstrap draw; by default, of the run's seed."""
        seed = self.run.row["seed"] if seed is None else seed
        if seed not in self._resampled:
            bits = residual_bits(pl.col("misses"), pl.col("n"), pl.col("epsilon"), self._n_outputs)
            coded = pl.col("record_id").cast(self.hits.schema["record_id"])
            group_bits = (
                self.hits.filter(split="test")
                .group_by("record_id", "group_id")
                .agg(n=pl.len(), misses=_MISSES)
                .join(self._residuals.select(coded, "epsilon"), "record_id")
                .with_columns(bits=bits)
            )
            self._resampled[seed] = resample_groups(group_bits, seed)
        return self._resampled[seed]

    @property
    def _n_outputs(self) -> int:
        return int(self.run.row["n_outputs"])

    @cached_property
    def _residuals(self) -> pl.DataFrame:
        run, k = self.run, self._n_outputs
        counts = self.hits.group_by("record_id", "split").agg(n=pl.len(), misses=_MISSES)
        counts = counts.cast({"record_id": pl.String, "n": pl.Int64, "misses": pl.Int64})
        rows = run.records.select("record_id", "arm", "replicate", *GRID_CELL, "map_family")
        for split in SCORED_SPLITS:
            own = counts.filter(split=split).drop("split")
            rows = rows.join(own.rename({c: f"{c}_{split}" for c in ("n", "misses")}), "record_id")
        rows = rows.with_columns(epsilon=error_rate(pl.col("misses_val"), pl.col("n_val"), k))
        rows = rows.with_columns(
            residual_bits(pl.col(f"misses_{s}"), pl.col(f"n_{s}"), pl.col("epsilon"), k).alias(
                f"l_res_{s}"
            )
            for s in SCORED_SPLITS
        )
        return rows.join(self._structure(), "record_id", "left").sort("record_id")

    def _structure(self) -> pl.DataFrame:
        """Per record, its parameters, and its sites as text."""
        run = self.run
        readouts = run.readouts.join(run.records.select("record_id", "hyper"), "record_id")
        shapes = readouts.select("hyper", "in_dim", "n_classes", "nnz").rows()
        sites = run.sites.sort("layer", "token").group_by("record_id", "variable")
        return (
            readouts.with_columns(p=pl.Series([n_parameters(*s) for s in shapes], dtype=pl.Int64))
            .join(
                sites.agg(at=pl.format("({},{})", "layer", "token").str.join(" ")),
                ["record_id", "variable"],
                "left",
            )
            .join(run.variables.select("variable", "stride").unique(), "variable")
            .sort("stride", descending=True)
            .group_by("record_id")
            .agg(
                sites=pl.format("{} {}", "variable", "at").str.join("; "),
                n_parameters=pl.col("p").sum(),
            )
        )


def scored_runs(source: Tables, run_id: str | None) -> list[Scored]:
    """The runs, `locked` ones first. Like a store's tables, its runs are read once."""
    kept = _KEPT.setdefault(source, {}) if isinstance(source, StoreTables) else {}
    runs = (
        source.table("mdl_runs")
        if isinstance(source, StoreTables)
        else read_tables(source)["mdl_runs"]
    )
    if runs.is_empty():
        raise InputError("there are no mdl_runs; extract a study that has an [mdl] section")
    if run_id is not None:
        check_choice("run", run_id, runs["run_id"].to_list())
        runs = runs.filter(run_id=run_id)
    rows = runs.sort("setting", pl.col("design") != "locked", "run_id").to_dicts()
    if new := [row for row in rows if row["run_id"] not in kept]:
        tables = read_tables(source)
        kept |= {row["run_id"]: Scored(RunTables(tables, row)) for row in new}
    return [kept[row["run_id"]] for row in rows]
