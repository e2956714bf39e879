"""What the model answers when a part of it is overwritten: by another prompt's, or by its mean."""

import polars as pl

from tidycircuits.core.frames import Frame, Names, check_choice, names, require
from tidycircuits.core.means import Term, draw_means
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, SIGNED_SHARE
from tidycircuits.verbs.function.results import beside
from tidycircuits.verbs.representation.measurements import measurement_keys
from tidycircuits_schemas.tables import SPLITS

_PAIR = ("condition", "source_condition")
_SUCCESS = pl.col("success")
_SOLVED = pl.col("base_correct") & pl.col("source_correct")
_WHOLE_PASS = "degenerate: this overwrites all that the logits read, so it is the source's own run"


def interchange_accuracy(
    interchange: Frame,
    *,
    by: Names = None,
    site: Names = None,
    models: Frame | None = None,
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How often a patched pass gives the source's answer: a row per site, position, layer and term.

    Terms: `within` a condition, `across` two, and their `gap`, which is 0 if the conditions share
    a code. Pairs of conditions weigh the same, and by=["condition", "source_condition"] gives each
    its row, with the term `accuracy`. Only pairs whose two prompts the model gets right count,
    unless `as_published`. The unit is the draw.
    """
    rows = require(interchange, [*_PAIR, "draw", "layer", "success"])
    if site:
        rows = rows.filter(pl.col("site").is_in(names(site)))
    location = ["site", "position", "layer"]
    if "head" in rows and rows["head"].count():
        location.append("head")
    keys = measurement_keys(rows, by, *location)
    counted = _SUCCESS if as_published else _SUCCESS.filter(_solved(rows))
    pairs = rows.group_by(list(dict.fromkeys([*keys, *_PAIR, "draw"]))).agg(counted.mean())

    lacking = "some draw has no such pair of prompts that the model gets right"
    if set(_PAIR) <= set(keys):
        terms = {"accuracy": Term(_SUCCESS.mean(), SHARE, lacking)}
    else:
        same = pl.col("condition") == pl.col("source_condition")
        within = _SUCCESS.filter(same).mean()
        across = _SUCCESS.filter(~same).mean()
        terms = {
            "within": Term(within, SHARE, lacking),
            "across": Term(across, SHARE, lacking),
            "gap": Term(within - across, SIGNED_SHARE, lacking),
        }
    return _whole_passes_flagged(draw_means(pairs, keys, terms, conf_level), models)


def _whole_passes_flagged(means: pl.DataFrame, models: Frame | None) -> pl.DataFrame:
    """With a reason on the rows that patch the last layer's stream at the last position."""
    if not {"model", "site", "position"} <= set(means.columns):
        return means
    last_layers = dict(
        shapes(means["model"], models).select("model", pl.col("n_layers") - 1).rows()
    )
    last_layer = pl.col("model").replace_strict(last_layers, default=None, return_dtype=pl.Int64)
    whole = pl.when(pl.col("layer") == last_layer, site="residual", position=-1)
    return means.with_columns(reason=whole.then(pl.lit(_WHOLE_PASS)).otherwise("reason"))


def das_accuracy(
    das: Frame,
    *,
    by: Names = None,
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How often patching a subspace gives the source's answer, on held-out pairs.

    learned, random   the subspace that DAS found, and random ones of the same `rank`
    excess            their difference
    whole             the whole vector, for comparison

    Only pairs whose two prompts the model gets right count. `as_published` scores all the pairs
    that the subspace was trained on. A row per pair of conditions, position, layer and term. The
    unit is the draw, each of which has its own subspace.
    """
    check_choice("split", split, SPLITS)
    rows = require(das, [*_PAIR, "draw", "split", "subspace", "success"], ["rank"])
    rows = rows.filter(split="train" if as_published else split)
    counted = pl.lit(True) if as_published else _solved(rows)
    keys = measurement_keys(rows, by, *_PAIR, "position", "layer")

    def accuracy(subspace: str) -> pl.Expr:
        return _SUCCESS.filter(counted & (pl.col("subspace") == subspace)).mean()

    rank = pl.col("rank").filter(pl.col("subspace") == "learned").mean()
    lacking = "some draw has no pair of prompts that the model gets right"
    terms = {
        "learned": Term(accuracy("learned"), SHARE, lacking),
        "random": Term(accuracy("random"), SHARE, lacking),
        "whole": Term(accuracy("whole"), SHARE, lacking),
        "excess": Term(accuracy("learned") - accuracy("random"), SIGNED_SHARE, lacking),
        "rank": Term(rank, NOT_NEGATIVE, lacking),
    }
    return draw_means(rows, keys, terms, conf_level)


def dissociation(lesions: Frame, *, by: Names = None, conf_level: float = 0.95) -> pl.DataFrame:
    """The `accuracy` on each condition with attention or MLPs mean-ablated, and what that `cost`s.

    Two conditions are doubly dissociated if each loses only to a lesion of its own. A row per
    condition, lesion and term; the unit is the draw.
    """
    rows = require(lesions, ["condition", "draw", "lesion"], ["correct"])
    keys = measurement_keys(rows, by, "condition", units=("draw", "prompt", "lesion"))
    correct = pl.col("correct").mean()
    intact = rows.filter(lesion="none")
    rows = beside(rows.filter(pl.col("lesion") != "none"), intact, [*keys, "draw"], intact=correct)
    lacking = "the intact model was not measured"
    terms = {
        "accuracy": Term(correct, SHARE, lacking),
        "cost": Term(pl.col("intact").mean() - correct, SIGNED_SHARE, lacking),
    }
    return draw_means(rows, [*keys, "lesion"], terms, conf_level)


def _solved(rows: pl.DataFrame) -> pl.Expr:
    require(rows, _SOLVED.meta.root_names())
    return _SOLVED
