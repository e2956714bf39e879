"""Where the answer appears: through a lens on each layer, and in each component's own output."""

import polars as pl

from tidycircuits.core.activations import collected
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.core.means import Term, draw_means
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE
from tidycircuits.verbs.representation.measurements import measurement_keys, observed

_CONVERGED = 0.9  # of the final probability
_COMPONENTS = ("attention", "mlp", "embedding")


def lens_curve(
    lens: Frame,
    *,
    by: Names = None,
    kind: str = "full",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The answer's `prob`, and the `accuracy`, when each layer's stream is decoded.

    A row per lens, condition, layer and term. The unit is the draw.
    """
    rows = _lens_rows(lens, kind, split)
    terms = {
        "prob": Term(pl.col("prob").mean(), SHARE),
        "accuracy": Term(pl.col("correct").mean(), SHARE),
    }
    keys = measurement_keys(rows, by, "lens", "condition", "layer")
    return draw_means(rows, keys, terms, conf_level)


def convergence_depth(
    lens: Frame,
    *,
    by: Names = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The `layer` from which the answer keeps 0.9 of its final probability, and that as a `depth`.

    Layers count from 0, and depth is the layer over their number. Only prompts that end up right
    count, since any layer reaches 0.9 of nearly nothing. `as_published` counts all prompts, and
    takes the first layer to reach it, even if the next falls back. A row per lens, condition and
    term; the unit is the draw.
    """
    rows, keys = converged(lens, by=by, kind=kind, split=split, as_published=as_published)
    lacking = "in some draw no prompt ends up right"
    last = pl.col("last_layer").max()
    terms = {
        "depth": Term(pl.col("depth").mean(), NOT_NEGATIVE, lacking, most=last / (last + 1)),
        "layer": Term(pl.col("layer").mean(), NOT_NEGATIVE, lacking, most=last),
    }
    return draw_means(rows, keys, terms, conf_level)


def converged(
    lens: Frame, *, by: Names, kind: str, split: str, as_published: bool
) -> tuple[pl.DataFrame, list[str]]:
    """Each prompt's `layer` and `depth` of convergence and its final `prob`, and the group keys."""
    rows = _lens_rows(lens, kind, split)
    keys = measurement_keys(rows, by, "lens", "condition", units=("draw", "prompt", "layer"))
    layer = pl.col("layer")
    prob = pl.col("prob")
    reached = prob >= _CONVERGED * prob.last()
    if as_published:
        first = layer.filter(reached).min()
    else:
        stays = reached.cast(pl.Int8).cum_min(reverse=True) == 1
        first = pl.when(pl.col("correct").last()).then(layer.filter(stays).min())
    prompts = rows.sort("layer").group_by(*keys, "draw", "prompt")
    last = layer.max()
    return prompts.agg(prob.last(), layer=first, depth=first / (last + 1), last_layer=last), keys


def direct_attribution(
    attribution: Frame,
    *,
    by: Names = None,
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """What `attention`, the `mlp`s and the `embedding` add directly to the answer's logit.

    `attention_share` is attention's part of the absolute contributions of all layers' attention
    and MLPs. `as_published` averages each layer's share, however little the layer adds. A row per
    condition and term; with by="layer", each layer has its own. The unit is the draw.
    """
    rows, keys = attention_shares(attribution, by=by, split=split, as_published=as_published)
    terms = {name: Term(pl.col(name).mean()) for name in _COMPONENTS}
    terms["attention_share"] = Term(pl.col("attention_share").mean(), SHARE)
    return draw_means(rows, keys, terms, conf_level)


def attention_shares(
    attribution: Frame, *, by: Names, split: str, as_published: bool
) -> tuple[pl.DataFrame, list[str]]:
    """The terms of `direct_attribution` for each prompt, and the group keys."""
    needed = ["prompt", "layer", "component"]
    rows = collected(observed(attribution, needed, kind="full", split=split))
    require(rows, finite=["logit"])
    keys = measurement_keys(rows, by, "condition")
    layers = rows.group_by(list(dict.fromkeys([*keys, "draw", "prompt", "layer"]))).agg(
        pl.col("logit").filter(pl.col("component") == name).sum().alias(name)
        for name in _COMPONENTS
    )
    attention = pl.col("attention").abs()
    mlp = pl.col("mlp").abs()
    if as_published:
        share = (attention / (attention + mlp)).fill_nan(None).mean()
    else:
        share = (attention.sum() / (attention + mlp).sum()).fill_nan(None)
    prompts = layers.group_by(*keys, "draw", "prompt")
    return prompts.agg(pl.col(_COMPONENTS).sum(), attention_share=share), keys


def _lens_rows(lens: Frame, kind: str, split: str) -> pl.DataFrame:
    rows = collected(observed(lens, ["prompt", "correct"], kind=kind, split=split))
    return require(rows, finite=["layer", "prob"])
