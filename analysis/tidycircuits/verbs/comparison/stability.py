"""How stable is one circuit? Its edges when prompts are resampled, and other circuits beside it."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.design import CIRCUIT, edge_rows, matching, with_defaults
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_resamples, require
from tidycircuits.core.groups import Group, group_keys, groups
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.scored import PART, by_circuit
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import percentile_interval, wilson_interval
from tidycircuits.verbs.comparison.scores import (
    OF_SCORES,
    USUAL_SIZE,
    ScoresByPrompt,
    ScoreTable,
    in_top,
    jaccard,
)
from tidycircuits.verbs.structure.operations import join_ports
from tidycircuits.verbs.structure.selection import Paths, best, check_count, without_dead_ends
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.tables import EDGES
from tidycircuits_schemas.tables.checks import describe

_N_RESAMPLES = 200
_OTHERS = {"other": pl.String}
_BESIDE = {"n_edges": pl.Int64, "noise": pl.Float64}


def pooled_circuit(
    scores: Frame, *, circuits: Frame | None = None, size: int = USUAL_SIZE
) -> pl.DataFrame:
    """Each condition's circuit from all its prompts: flat edges of the kind `pooled`.

    They are the `size` edges with the largest mean score over the draws, which is their `strength`,
    less dead ends. With `circuits`, a draw weighs as much as it has prompts. No prompt is left to
    test this circuit: `held_out_results` are of the folds' circuits, which have fewer prompts each.
    """
    check_count("size", size)
    by_draw = by_circuit(scores)
    rows = by_draw.circuits.filter(kind="scored").with_columns(n_prompts=1)
    if circuits is not None:
        counts = with_defaults(require(circuits, ["n_prompts"]), EDGES).select(
            *CIRCUIT, "n_prompts"
        )
        rows = rows.drop("n_prompts").join(counts, CIRCUIT, "left", nulls_equal=True)

    parts = [pl.Schema(EDGES.flat.schema).to_frame()]
    for key, scored in groups(rows, [*OF_SCORES, "seed", "condition"]):
        sums: list[pl.DataFrame] = []
        for part, n in zip(scored[PART], scored["n_prompts"].fill_null(1), strict=True):
            draw = by_draw.read(part).select(*EDGE, total=pl.col("score") * float(n), n=float(n))
            sums = [pl.concat([*sums, draw], how="vertical_relaxed").group_by(EDGE).sum()]
        means = sums[0].select(*EDGE, score=pl.col("total") / pl.col("n"))
        if size > len(means):
            raise InputError(f"{option('size', size)}: only {len(means):,} edges are scored")
        labels = key | {"size": size, "selection": "magnitude", "kind": "pooled"}
        labels["method"] = labels.pop("discovery")
        edges = without_dead_ends(best(means, size, "magnitude"))
        edges = edges.select(*EDGE, strength="score").sort(EDGE)
        parts.append(edges.with_columns(**{name: pl.lit(value) for name, value in labels.items()}))
    return pl.concat(parts, how="diagonal_relaxed")


def edge_stability(
    prompt_scores: Frame,
    prompt_edges: Frame,
    *,
    size: int = USUAL_SIZE,
    by: Names = None,
    n_resamples: int = _N_RESAMPLES,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """How often each edge is in a condition's circuit of this `size`, when prompts are resampled.

    A row per edge that ever is, the most stable first, with its mean `score` and whether it is
    `in_circuit` for the prompts as they are. Prompts, or the groups that `unit` names, are drawn
    with replacement. The interval is only that of the finite number of resamples.
    """
    check_count("size", size)
    check_resamples(n_resamples)
    table = ScoreTable(prompt_scores, prompt_edges)
    rows = table.rows

    def compute(group: Group) -> Iterator[Result]:
        circuits = _Circuits(ScoresByPrompt(table, group.rows), seed)
        in_circuit = circuits.cut(circuits.means, size)
        counts = np.sum([circuits.cut(one, size) for one in circuits.resampled(n_resamples)], 0)
        intervals = {hits: wilson_interval(hits, n_resamples, conf_level) for hits in set(counts)}
        edges = circuits.edges.to_dicts()
        for i in np.lexsort([-np.abs(circuits.means), -counts]):
            if counts[i] or in_circuit[i]:
                row = Result(n=n_resamples).with_interval(intervals[counts[i]])
                columns = {"score": circuits.means[i], "in_circuit": bool(in_circuit[i])}
                yield row.with_columns(**edges[i], **columns)

    method = "bootstrap; Wilson interval"
    return per_group(
        rows,
        [*group_keys(by, rows), "condition"],
        compute,
        Result(term="selected", conf_level=conf_level, method=method, unit="resample"),
        inner=dict.fromkeys(EDGE, pl.String),
        extra={"score": pl.Float64, "in_circuit": pl.Boolean},
    )


def noise_overlap(
    prompt_scores: Frame,
    prompt_edges: Frame,
    edges: Frame | None = None,
    *,
    size: int = USUAL_SIZE,
    by: Names = None,
    n_resamples: int = _N_RESAMPLES,
    conf_level: float = 0.9,
    seed: int = 0,
) -> pl.DataFrame:
    """The overlap that noise alone leaves, and that of any other circuit: rows per condition.

    noise     the Jaccard index of two circuits of this `size`, from random halves of the prompts,
              with its range over the halvings
    overlap   that of each `other` circuit in `edges`, of the same model but another method, with
              the circuit of as many edges from all prompts, and a bootstrap interval. The column
              `noise` is the halves' index at that size, and the p-value the share of halvings that
              overlap as little

    A small p-value says that the other circuit differs by more than noise, if it too comes from at
    least half as many prompts. The cause may be its method. The unit is the prompt, or its group.
    """
    check_count("size", size)
    check_resamples(n_resamples)
    table = ScoreTable(prompt_scores, prompt_edges)
    rows = table.rows
    others = None if edges is None else edge_rows(edges, None, "discovered")

    def compute(group: Group) -> Iterator[Result]:
        scores = ScoresByPrompt(table, group.rows)
        circuits = _Circuits(scores, seed)
        row = attempt(_noise, circuits, size, n_resamples, conf_level)
        yield replace(row, term="noise", n=circuits.n_units, unit=scores.unit)
        for name, other in _other_circuits(others, group.rows.select(OF_SCORES).row(0, named=True)):
            row = attempt(_overlap, circuits, other, n_resamples, conf_level)
            row = replace(row, term="overlap", n=circuits.n_units, unit=scores.unit)
            yield row.with_columns(other=name)

    keys = [*group_keys(by, rows), "condition"]
    defaults = Result(conf_level=conf_level)
    return per_group(rows, keys, compute, defaults, terms=["noise"], inner=_OTHERS, extra=_BESIDE)


class _Circuits:
    """The circuits that one condition's prompts give, all together or resampled."""

    def __init__(self, scores: ScoresByPrompt, seed: int) -> None:
        (condition,) = scores.conditions
        self.edges = scores.edges
        self._values = scores.raw(condition).values.astype(np.float64)
        self.n_units = len(self._values)
        self.means = self._values.mean(0)
        self._paths = Paths(scores.edges)
        self._seed = seed
        # Of a cut graph's edges, the smallest recorded ones have rivals that were not recorded.
        self.largest_size = len(self.edges) // 2 if scores.is_cut else len(self.edges)

    def cut(self, means: Floats, size: int) -> np.ndarray:
        need(
            size <= self.largest_size,
            f"the scores of {len(self.edges):,} edges allow sizes up to {self.largest_size:,}; a "
            "study's per_prompt_edges keeps more",
        )
        return self._paths.among(in_top(means, size))

    def resampled(self, n: int) -> Floats:
        chances = np.full(self.n_units, 1 / self.n_units)
        weights = np.random.default_rng(self._seed).multinomial(self.n_units, chances, n)
        return np.asarray(weights @ self._values)

    def overlap_of_halves(self, size: int, n: int) -> Floats:
        in_first = np.tile(np.arange(self.n_units) % 2 == 0, (n, 1))
        in_first = np.random.default_rng(self._seed).permuted(in_first, axis=1)
        halves = zip(in_first @ self._values, ~in_first @ self._values, strict=True)
        return np.array([jaccard(self.cut(a, size), self.cut(b, size)) for a, b in halves])


def _noise(circuits: _Circuits, size: int, n_resamples: int, conf_level: float) -> Result:
    overlaps = circuits.overlap_of_halves(size, n_resamples)
    row = Result(method="mean and range over random halvings")
    row = row.with_interval(percentile_interval(overlaps.mean(), overlaps, conf_level))
    row = row.holding_estimate("nearly all halvings agree")
    return row.with_columns(n_edges=int(circuits.cut(circuits.means, size).sum()))


def _other_circuits(
    edges: pl.DataFrame | None, own: dict[str, object]
) -> Iterator[tuple[str, pl.DataFrame]]:
    if edges is None:
        return
    for key, circuit in groups(matching(edges, {"model": own["model"]}), CIRCUIT):
        if any(key[name] != value for name, value in own.items()):
            named = {name: key[name] for name in key if name not in ("model", "discovery", "kind")}
            yield f"{key['discovery']}, {describe(named)}", circuit.select(EDGE)


def _overlap(
    circuits: _Circuits, other: pl.DataFrame, n_resamples: int, conf_level: float
) -> Result:
    note = None
    if (circuits.edges["port"] != "joint").any():
        has_ports = other.filter(pl.col("dst").str.starts_with("a"))["port"] != "joint"
        need(has_ports.all(), "its ports are joint, and those of the scores are q, k and v")
    elif (other["port"] != "joint").any():
        other = join_ports(other)
        note = "its q, k and v ports are joined"
    theirs = circuits.edges.with_row_index().join(other, EDGE, "semi")["index"].to_numpy()

    def n_kept(size: int) -> int:
        return int(circuits.cut(circuits.means, size).sum())

    size = bisect_left(range(circuits.largest_size + 1), len(other), lo=1, key=n_kept)

    def index_of(means: Floats) -> float:
        ours = circuits.cut(means, size)
        shared = ours[theirs].sum()
        return float(shared / (ours.sum() + len(other) - shared))

    observed = index_of(circuits.means)
    resampled = np.array([index_of(means) for means in circuits.resampled(n_resamples)])
    halves = circuits.overlap_of_halves(size, n_resamples)
    p_value = (1 + np.sum(halves <= observed)) / (1 + n_resamples)
    row = Result(p_value=p_value, method="against random halvings; bootstrap interval", reason=note)
    row = row.with_interval(percentile_interval(observed, resampled, conf_level))
    row = row.holding_estimate("a resample is noisier than the prompts themselves")
    return row.with_columns(n_edges=len(other), noise=halves.mean())
