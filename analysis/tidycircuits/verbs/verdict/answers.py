"""A group's results prompt by prompt, and which test prompts its draws share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidycircuits.core.design import refuse_repeats
from tidycircuits.core.frames import Frame, require
from tidycircuits.core.groups import CELL
from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.intervals import mean_interval
from tidycircuits.verbs.function.results import TEST
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, METRIC_SOURCES

_PROMPT = [*TEST, "prompt"]
_AS_TEXT = pl.col(_PROMPT).cast(pl.String)  # since tables may differ in the types of their keys
_AS_GOOD_AS_DISTINCT = 0.99  # independent samples repeat a few prompts by chance


@dataclass(frozen=True)
class Answers:
    """The results on one condition's test prompts. NaN marks a result that is not known."""

    scores: Floats  # [draw, circuit's condition, place]
    prompts: Ints  # [draw, place]; places that may hold the same prompt have the same number
    units: Ints | None = None  # the same for templates or matched sets, over all conditions
    n_units: int = 0


def identities(prompts: Frame | None, split: str) -> pl.DataFrame | None:
    """Each test prompt's key, with an `identity` that is the same for the same pair of prompts.

    Its `unit` is a number too, and is null throughout unless some prompts name one.
    """
    if prompts is None:
        return None
    rows = require(prompts, [*CELL, "split", "prompt", "clean", "corrupt"]).filter(split=split)
    if rows.is_empty():
        return None
    identity = pl.col("identity").min().over("clean", "corrupt").cast(pl.Int64)
    rows = rows.with_row_index("identity").rename(dict(zip(CELL, TEST, strict=True)))
    unit = pl.lit(None, pl.Int64)
    if "unit" in rows and rows["unit"].count():
        label = pl.struct("unit", pl.when(pl.col("unit").is_null()).then(identity))
        unit = label.rank("dense").cast(pl.Int64) - 1
    return rows.select(identity, _AS_TEXT, unit=unit)


def are_folds(prompts: Frame | None, conditions: Sequence[str]) -> bool:
    """Whether each test prompt of these conditions is a discovery prompt of another draw."""
    if prompts is None:
        return False
    rows = require(prompts).filter(pl.col("condition").cast(pl.String).is_in(list(conditions)))
    train, test = (rows.filter(split=split) for split in ("train", "test"))
    pair = ["condition", "clean", "corrupt"]
    if test.is_empty() or len(test.join(train, [*pair, "draw"], "semi")):
        return False
    return test.join(train, pair, "anti").is_empty()


def prompt_sets(
    known: pl.DataFrame | None, condition: str, test_draws: Sequence[Any]
) -> list[Ints]:
    """The identities of each draw's prompts. A set whose prompts are unknown has one of its own."""
    listed = {}
    if known is not None:
        of_condition = known.filter(test_condition=str(condition))
        listed = dict(of_condition.group_by("test_draw").agg("identity").rows())
    stand_ins = {draw: [-1 - test_draws.index(draw)] for draw in test_draws}  # known ones are >= 0
    return [np.array(listed.get(str(draw), stand_ins[draw])) for draw in test_draws]


def distinct_share(sets: Sequence[Ints]) -> float:
    """How many of the prompts in these sets are distinct, as a share of all."""
    prompts = np.concatenate(sets)
    share = len(np.unique(prompts)) / len(prompts)
    return share if share < _AS_GOOD_AS_DISTINCT else 1.0


def prompt_scores(outcomes: pl.DataFrame, metric: str) -> pl.DataFrame:
    """The outcomes that have a stored metric, with it as their `score`."""
    column = METRIC_SOURCES[metric]
    if column not in outcomes:
        return outcomes.clear().with_columns(score=pl.lit(None, pl.Float64))
    scored = require(outcomes, finite=[column]).with_columns(score=pl.col(column).cast(pl.Float64))
    return scored.drop_nulls("score")


def faithfulness_scores(outcomes: pl.DataFrame, anchors: pl.DataFrame, base: str) -> pl.DataFrame:
    """Each prompt's share in a faithfulness, which is a ratio of means, by the delta method.

    `anchors` has the outcomes of the model and of the empty circuit.
    """
    rows = prompt_scores(outcomes, base)
    anchors = prompt_scores(anchors, base)
    for kind in ("full", "empty"):
        of_kind = anchors.filter(kind=kind).group_by(_PROMPT).agg(pl.mean("score").alias(kind))
        rows = rows.join(of_kind, _PROMPT)
    above = pl.col("score") - pl.col("empty")
    gain = pl.col("full") - pl.col("empty")
    evaluation = [*CELL, *TEST]
    mean_gain = gain.mean().over(evaluation)
    ratio = above.mean().over(evaluation) / mean_gain
    return rows.with_columns(score=ratio + (above - ratio * gain) / mean_gain)


def gain_is_unclear(anchors: pl.DataFrame, base: str) -> bool:
    """Whether a 95% interval over the prompts of the first test set leaves the model no gain."""
    scored = prompt_scores(anchors.filter(pl.col("test_draw") == pl.col("test_draw").min()), base)
    full, empty = (scored.filter(kind=kind).select("prompt", "score") for kind in ("full", "empty"))
    both = full.join(empty, "prompt")
    gains = METRIC_NAMED[base].sign * (both["score"] - both["score_right"]).to_numpy()
    low = mean_interval(gains, 0.95).low if len(gains) > 1 else None
    return low is not None and low <= 0


def answers_of(
    scored: pl.DataFrame, known: pl.DataFrame | None, conditions: list[str], draws: list[int]
) -> Answers | None:
    """The arrays of one test condition's `score`s.

    Where the prompts are not `known`, those with one number may be one prompt. If they are not,
    their results are unrelated, and the shared variance comes out near 0.
    """
    scored = scored.filter(pl.col("condition").is_in(conditions), pl.col("draw").is_in(draws))
    if scored.is_empty():
        return None
    refuse_repeats(scored, [*CELL, *TEST, "prompt"])
    scored = scored.with_columns(number=pl.col("prompt").rank("dense").cast(pl.Int64))
    identity = pl.col("number")
    if known is not None:
        scored = (
            scored.drop("unit", strict=False).with_columns(_AS_TEXT).join(known, _PROMPT, "left")
        )
        identity = pl.coalesce("identity", -pl.col("number"))
    draw, circuit, place, prompt, score = scored.select(
        pl.col("draw").replace_strict(draws, range(len(draws))),
        pl.col("condition").replace_strict(conditions, range(len(conditions))),
        place=pl.col("number").rank("dense").over("draw") - 1,
        prompt=identity.rank("dense") - 1,
        score="score",
    )
    n_places = int(place.to_numpy().max()) + 1
    answers = Answers(
        scores=np.full((len(draws), len(conditions), n_places), np.nan),
        prompts=np.zeros((len(draws), n_places), dtype=np.int64),
    )
    answers.scores[draw, circuit, place] = score
    answers.prompts[draw, place] = prompt
    if known is None or scored["unit"].has_nulls():
        return answers
    units = np.zeros_like(answers.prompts)
    units[draw, place] = scored["unit"]
    return replace(answers, units=units, n_units=known["unit"].n_unique())
