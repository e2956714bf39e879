"""What the model answers when a part of it is overwritten: by another prompt's, or by its mean."""

import polars as pl

from tidycircuits.core.frames import Frame, Names, check_choice, names, require
from tidycircuits.core.shapes import shapes
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, SIGNED_SHARE
from tidycircuits.verbs.function.results import beside
from tidycircuits.verbs.general.mean import draw_means
from tidycircuits.verbs.representation.views import row_keys
from tidycircuits_schemas.tables import SPLITS

_PAIR = ("condition", "source_condition")
_SUCCESS = pl.col("success")
_SOLVED = pl.col("base_correct") & pl.col("source_correct")
_WHOLE_RUN = "degenerate: this overwrites all that the logits read, so it is the source's own run"
_LIMITS = (
    dict.fromkeys(["accuracy", "within", "across", "learned", "random", "whole"], SHARE)
    | dict.fromkeys(["gap", "excess", "cost"], SIGNED_SHARE)
    | {"rank": NOT_NEGATIVE}
)


def interchange_accuracy(
    interchange: Frame,
    *,
    by: Names = None,
    site: Names = None,
    models: Frame | None = None,
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """How often a patched run gives the source's answer: a row per site, position, layer and term.

    Terms: `within` a condition, `across` two, and their `gap`, which is 0 if the conditions share
    a code. Pairs of conditions weigh the same, and by=["condition", "source_condition"] gives each
    its row, with the term `accuracy`. Only pairs whose two prompts the model gets right count,
    unless `as_published`. The unit is the draw.
    """
    rows = require(interchange, [*_PAIR, "draw", "layer", "success"])
    rows = rows.filter(pl.col("site").is_in(names(site))) if site else rows
    heads = ["head"] if "head" in rows and rows["head"].count() else []
    keys = row_keys(rows, by, "site", "position", "layer", *heads)
    counted = _SUCCESS if as_published else _SUCCESS.filter(_solved(rows))
    cells = rows.group_by(list(dict.fromkeys([*keys, *_PAIR, "draw"]))).agg(counted.mean())
    same = pl.col(_PAIR[0]) == pl.col(_PAIR[1])
    within, across = _SUCCESS.filter(same).mean(), _SUCCESS.filter(~same).mean()
    terms = {"within": within, "across": across, "gap": within - across}
    lacking = "some draw has no such pair of prompts that the model gets right"
    terms = {"accuracy": _SUCCESS.mean()} if set(_PAIR) <= set(keys) else terms
    found = draw_means(cells, keys, terms, conf_level, lacking, _LIMITS)
    if not {"model", "site", "position"} <= set(keys):
        return found
    last = dict(shapes(found["model"], models).select("model", pl.col("n_layers") - 1).rows())
    final = pl.col("layer") == pl.col("model").replace_strict(
        last, default=None, return_dtype=pl.Int64
    )
    whole = final & (pl.col("site") == "residual") & (pl.col("position") == -1)
    return found.with_columns(reason=pl.when(whole).then(pl.lit(_WHOLE_RUN)).otherwise("reason"))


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
    that the subspace was trained on. The unit is the draw, each of which has its own subspace.
    """
    check_choice("split", split, SPLITS)
    rows = require(das, [*_PAIR, "draw", "split", "subspace", "success"], ["rank"])
    rows = rows.filter(split="train" if as_published else split)
    counted = pl.lit(True) if as_published else _solved(rows)
    part = {name: pl.col("subspace") == name for name in ("learned", "random", "whole")}
    terms = {name: _SUCCESS.filter(counted & chosen).mean() for name, chosen in part.items()}
    terms |= {"excess": terms["learned"] - terms["random"]}
    terms |= {"rank": pl.col("rank").filter(part["learned"]).mean()}
    keys = row_keys(rows, by, *_PAIR, "position", "layer")
    lacking = "some draw has no pair of prompts that the model gets right"
    return draw_means(rows, keys, terms, conf_level, lacking, _LIMITS)


def dissociation(lesions: Frame, *, by: Names = None, conf_level: float = 0.95) -> pl.DataFrame:
    """The `accuracy` on each condition with attention or MLPs mean-ablated, and what that `cost`s.

    Two conditions are doubly dissociated if each loses only to a lesion of its own. The unit is
    the draw.
    """
    rows = require(lesions, ["condition", "draw", "lesion"], ["correct"])
    keys = row_keys(rows, by, "condition", units=("draw", "prompt", "lesion"))
    correct = pl.col("correct").mean()
    intact = rows.filter(lesion="none")
    rows = beside(rows.filter(pl.col("lesion") != "none"), intact, [*keys, "draw"], intact=correct)
    terms = {"accuracy": correct, "cost": pl.col("intact").mean() - correct}
    lacking = "the intact model was not measured"
    return draw_means(rows, [*keys, "lesion"], terms, conf_level, lacking, _LIMITS)


def _solved(rows: pl.DataFrame) -> pl.Expr:
    require(rows, _SOLVED.meta.root_names())
    return _SOLVED
