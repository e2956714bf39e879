"""Where the answer appears: through a lens on each layer, and in each component's own output."""

import polars as pl

from tidycircuits.core.activations import collected
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE
from tidycircuits.verbs.general.mean import draw_means
from tidycircuits.verbs.representation.views import observed, row_keys

_CONVERGED = 0.9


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
    terms = {"prob": pl.col("prob").mean(), "accuracy": pl.col("correct").mean()}
    keys = row_keys(rows, by, "lens", "condition", "layer")
    return draw_means(rows, keys, terms, conf_level, limits=dict.fromkeys(terms, SHARE))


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
    takes the first layer to reach it, even if the next falls back. The unit is the draw.
    """
    rows, keys = converged(lens, by=by, kind=kind, split=split, as_published=as_published)
    terms = {name: pl.col(name).mean() for name in ("depth", "layer")}
    lacking, last = "in some draw no prompt ends up right", pl.col("last_layer").max()
    most = {"depth": last / (last + 1), "layer": last}
    limits = dict.fromkeys(terms, NOT_NEGATIVE)
    return draw_means(rows, keys, terms, conf_level, lacking, limits, most)


def converged(
    lens: Frame, *, by: Names, kind: str, split: str, as_published: bool
) -> tuple[pl.DataFrame, list[str]]:
    """Each prompt's `layer` and `depth` of convergence and its final `prob`, and the group keys."""
    rows = _lens_rows(lens, kind, split)
    keys = row_keys(rows, by, "lens", "condition", units=("draw", "prompt", "layer"))
    layer, prob = pl.col("layer"), pl.col("prob")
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
    and MLPs. `as_published` averages each layer's share, however little the layer adds. With
    by="layer", each layer has its rows. The unit is the draw.
    """
    rows, keys = attention_shares(attribution, by=by, split=split, as_published=as_published)
    terms = {x: pl.col(x).mean() for x in ("attention", "mlp", "embedding", "attention_share")}
    return draw_means(rows, keys, terms, conf_level, limits={"attention_share": SHARE})


def attention_shares(
    attribution: Frame, *, by: Names, split: str, as_published: bool
) -> tuple[pl.DataFrame, list[str]]:
    """The terms of `direct_attribution` for each prompt, and the group keys."""
    needed = ["prompt", "layer", "component"]
    rows = require(
        collected(observed(attribution, needed, kind="full", split=split)), finite=["logit"]
    )
    keys, parts = row_keys(rows, by, "condition"), ("attention", "mlp", "embedding")
    layers = rows.group_by(list(dict.fromkeys([*keys, "draw", "prompt", "layer"]))).agg(
        **{name: pl.col("logit").filter(pl.col("component") == name).sum() for name in parts}
    )
    attention, mlp = pl.col("attention").abs(), pl.col("mlp").abs()
    if as_published:
        share = (attention / (attention + mlp)).fill_nan(None).mean()
    else:
        share = (attention.sum() / (attention + mlp).sum()).fill_nan(None)
    prompts = layers.group_by(*keys, "draw", "prompt")
    return prompts.agg(pl.col(parts).sum(), attention_share=share), keys


def _lens_rows(lens: Frame, kind: str, split: str) -> pl.DataFrame:
    rows = collected(observed(lens, ["prompt", "correct"], kind=kind, split=split))
    return require(rows, finite=["layer", "prob"])
