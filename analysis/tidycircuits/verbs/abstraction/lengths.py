"""Code lengths: the bits that name an abstraction, and the bits that it leaves unexplained."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits.stats.arrays import Floats
from tidycircuits.store import StoreTables
from tidycircuits.verbs.abstraction.frontier import N_RESAMPLES, Resampled, resample_groups, seeded
from tidycircuits.verbs.abstraction.hits import Interventions, score_tuples
from tidycircuits.verbs.abstraction.tables import (
    GRID_CELL,
    MdlSource,
    RunTables,
    opened,
    read_tables,
)
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.kinds.abstractions import (
    CODEBOOKS,
    OWN_ARMS,
    SCORED_SPLITS,
    Ints,
    n_parameters,
    n_subspace_parameters,
    structural_bits,
)
from tidycircuits_schemas.store.circuits import Row

_RUNS_OF: WeakKeyDictionary[StoreTables, dict[str, "ScoredRun"]] = WeakKeyDictionary()
_MISSES = (~pl.col("hit")).sum()
_LEAST_ERROR_RATE = 1e-4


def error_rate(misses: pl.Expr, n: pl.Expr, n_outputs: int) -> pl.Expr:
    """The miss rate, kept a tenth of a miss away from 0 and from that of guessing."""
    least = pl.max_horizontal(_LEAST_ERROR_RATE, 1 / (10 * n))
    of_guessing = 1 - 1 / n_outputs
    return (misses / n).clip(least, of_guessing - least)


def residual_bits(misses: pl.Expr, n: pl.Expr, epsilon: pl.Expr, n_outputs: int) -> pl.Expr:
    """The length of a code in which misses have the rate `epsilon`, and all are equally likely."""
    per_hit = -(1 - epsilon).log(2)
    per_miss = -(epsilon / (n_outputs - 1)).log(2)
    return (n - misses) * per_hit + misses * per_miss


class ScoredRun:
    """A run with its hits. Nothing here depends on the bins, so a sensitivity table shares it."""

    def __init__(self, run: RunTables) -> None:
        self.run = run
        self.interventions = Interventions(run)
        self.hits = score_tuples(self.interventions)
        self._is_calibrated = run.design == "calibrated"
        self._n_outputs = int(run.row["n_outputs"])
        self._resampled_by_seed: dict[int, Resampled] = {}

    def records(self, codebook: str) -> pl.DataFrame:
        """A row per record, with its grid cell, sites and code lengths."""
        check_choice("codebook", str(codebook), CODEBOOKS)
        run = self.run
        # Readouts are trained on tuples under `locked`, and on prompts under `calibrated`.
        n_train_tuples = len(run.tuples.filter(pairing="real", split="train"))
        sizes = {
            "n_hypotheses": run.hypotheses["hypothesis"].n_unique(),
            "n_variables": run.variables["variable"].n_unique(),
            "n_sites": run.row["n_sites"],
            "n_train": n_train_tuples or len(run.inputs.filter(readout_split="train")),
            "share_sites": run.row["subspace"] is not None,
        }
        maps = self._residuals.select("hyper", "budget", "n_parameters").rows()
        bits = [structural_bits(*shape, **sizes, codebook=codebook) for shape in maps]
        return self._residuals.with_columns(l_struct=pl.Series(bits, dtype=pl.Float64))

    def resampled(self, seed: int | None) -> Resampled:
        """Each record's test bits in each bootstrap resample; by default, of the run's seed."""
        seed = self.run.row["seed"] if seed is None else seed
        if seed not in self._resampled_by_seed:
            resample = self._over_units if self._is_calibrated else self._over_groups
            self._resampled_by_seed[seed] = resample(seed)
        return self._resampled_by_seed[seed]

    def _bits(self, misses: pl.Expr, n: pl.Expr) -> pl.Expr:
        """A code has the miss rate of validation, but a calibrated null's has the best one.

        A null that happened to miss nothing on validation would otherwise pay dearly for each miss,
        and seem further from the claim than it is.
        """
        is_favoured = ~pl.col("arm").is_in(OWN_ARMS) & self._is_calibrated
        best = error_rate(misses, n, self._n_outputs)
        epsilon = pl.when(is_favoured).then(best).otherwise("epsilon")
        return residual_bits(misses, n, epsilon, self._n_outputs)

    def _over_groups(self, seed: int) -> Resampled:
        record_id = pl.col("record_id").cast(self.hits.schema["record_id"])
        group_bits = (
            self.hits.filter(split="test")
            .group_by("record_id", "group_id")
            .agg(n=pl.len(), misses=_MISSES)
            .join(self._residuals.select(record_id, "arm", "epsilon"), "record_id")
            .with_columns(bits=self._bits(pl.col("misses"), pl.col("n")))
        )
        return resample_groups(group_bits, seed)

    def _over_units(self, seed: int) -> Resampled:
        """A null's code is made anew in each resample, which is scaled to the size of the test."""
        is_test = (self.interventions.real["split"] == "test").to_numpy()
        weights = _tuple_weights(self.interventions, is_test, seed)
        weights *= is_test.sum() / weights.sum(1, keepdims=True)
        is_miss = ~self.hits["hit"].to_numpy().reshape(len(self.run.records), -1)[:, is_test]
        bits = self._bits(pl.col("misses"), pl.lit(is_test.sum()))
        records = self._residuals.select("record_id", "arm", "epsilon").rows()
        return {
            record_id: pl.DataFrame({"misses": misses, "arm": arm, "epsilon": epsilon})
            .select(bits)
            .to_numpy()[:, 0]
            for (record_id, arm, epsilon), misses in zip(records, is_miss @ weights.T, strict=True)
        }

    @cached_property
    def _residuals(self) -> pl.DataFrame:
        """All of `records` that does not depend on the codebook."""
        counts = self.hits.group_by("record_id", "split").agg(n=pl.len(), misses=_MISSES)
        counts = counts.cast({"record_id": pl.String, "n": pl.Int64, "misses": pl.Int64})
        rows = self.run.records.select("record_id", "arm", "replicate", *GRID_CELL, "map_family")
        for split in SCORED_SPLITS:
            of_split = counts.filter(split=split).select(
                "record_id", pl.col("n", "misses").name.suffix(f"_{split}")
            )
            rows = rows.join(of_split, "record_id")
        epsilon = error_rate(pl.col("misses_val"), pl.col("n_val"), self._n_outputs)
        rows = rows.with_columns(epsilon=epsilon)
        for split in SCORED_SPLITS:
            bits = self._bits(pl.col(f"misses_{split}"), pl.col(f"n_{split}"))
            rows = rows.with_columns(bits.alias(f"l_res_{split}"))
        return rows.join(self._structure(), "record_id", "left").sort("record_id")

    def _structure(self) -> pl.DataFrame:
        """Per record, its parameters, and its sites as text."""
        run = self.run
        readouts = run.readouts.join(run.records.select("record_id", "hyper"), "record_id")
        shapes = readouts.select("hyper", "in_dim", "n_classes", "nnz").rows()
        counts = pl.Series([n_parameters(*shape) for shape in shapes], dtype=pl.Int64)
        sites = (
            run.sites.sort("layer", "token")
            .group_by("record_id", "variable")
            .agg(sites=pl.format("({},{})", "layer", "token").str.join(" "), n_sites=pl.len())
        )
        per_site = n_subspace_parameters(run.row["subspace"], run.row["width"])
        return (
            readouts.with_columns(n_parameters=counts)
            .join(sites, ["record_id", "variable"], "left")
            .join(run.variables.select("variable", "stride").unique(), "variable")
            .sort("stride", descending=True)
            .group_by("record_id")
            .agg(
                sites=pl.format("{} {}", "variable", "sites").str.join("; "),
                n_parameters=pl.col("n_parameters").sum() + per_site * pl.col("n_sites").sum(),
            )
        )


def _tuple_weights(given: Interventions, chosen: Mask, seed: int) -> Floats:
    """[resamples, tuples]: how often each tuple counts, when the units at both ends are redrawn.

    This is Owen's pigeonhole bootstrap. Tuples from a closed set are redrawn singly.
    """
    random = seeded(seed)

    def times_drawn(labels: Ints) -> Floats:
        distinct, place = np.unique(labels, return_inverse=True)
        n = len(distinct)
        return random.multinomial(n, np.full(n, 1 / n), N_RESAMPLES)[:, place].astype(float)

    if given.run.is_closed:
        return times_drawn(np.flatnonzero(chosen))
    swaps = given.swaps["real"]
    base, source = (
        given.inputs["unit"].to_numpy()[ends[chosen]] for ends in (swaps.base, swaps.source)
    )
    is_base_new = (given.inputs["readout_split"] == "test").to_numpy()[swaps.base[chosen]]
    weights = times_drawn(np.where(is_base_new, base, source))
    weights *= times_drawn(np.where(is_base_new, source, base))
    return weights[weights.any(1)]


def scored_runs(source: MdlSource, run_id: str | None) -> list[ScoredRun]:
    """The runs, `locked` ones first. Like its tables, an open store's runs are read once."""
    store = opened(source)
    if isinstance(store, dict):
        return [ScoredRun(RunTables(store, row)) for row in _chosen(store["mdl_runs"], run_id)]

    rows = _chosen(store.table("mdl_runs"), run_id)
    scored = _RUNS_OF.setdefault(store, {})
    if unread := [row for row in rows if row["run_id"] not in scored]:
        tables = read_tables(store)
        for row in unread:
            scored[row["run_id"]] = ScoredRun(RunTables(tables, row))
    return [scored[row["run_id"]] for row in rows]


def _chosen(runs: pl.DataFrame, run_id: str | None) -> list[Row]:
    if runs.is_empty():
        raise InputError("there are no mdl_runs; extract a study that has an [mdl] section")
    if run_id is not None:
        check_choice("run", run_id, runs["run_id"].to_list())
        runs = runs.filter(run_id=run_id)
    return runs.sort("setting", pl.col("design") != "locked", "run_id").to_dicts()
