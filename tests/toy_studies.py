"""Studies of a tiny model with random prompts."""

from itertools import product

import polars as pl
from polars.testing import assert_frame_equal

import tidycircuits as tc
from plain_models import Obvious, save_tiny_model
from random_models import random_pairs


def toy_study(
    folder,
    architecture="neox-parallel",
    conditions="ab",
    draws=(1, 2),
    splits=("train", "test"),
    solvable=False,
):
    """Saves a model `toy` and 9 prompts a set, and returns a function that writes a study of them.

    If `solvable`, the right answers are the model's own.
    """
    save_tiny_model(folder / "toy", architecture)
    parts = [
        pl.DataFrame(
            dict(zip(["clean", "corrupt", "answer", "wrong"], random_pairs(9, seed=i), strict=True))
            | {"condition": c, "draw": d, "split": s, "prompt": range(10, 19)}
        )
        for i, (c, d, s) in enumerate(product(conditions, draws, splits))
    ]
    prompts = pl.concat(parts)
    if solvable:
        likeliest = Obvious(folder / "toy").plain(prompts["clean"].to_list()).argmax(1)
        prompts = prompts.with_columns(answer=likeliest.numpy())
    prompts.write_parquet(folder / "prompts.parquet")

    def write(
        discovery='method = "acdc"\nthreshold = 0.01', task="", models='"toy"', top="", more=""
    ):
        blocks = [discovery] if isinstance(discovery, str) else discovery
        text = f'models = [{models}]\n{top}\n[task]\nprompts = "prompts.parquet"\n{task}\n'
        (folder / "study.toml").write_text(
            text + "".join(f"[[discovery]]\n{b}\n" for b in blocks) + more
        )
        return folder / "study.toml"

    return write


def assert_same_tables(first, second):
    for name in ("models", "prompts", "circuits", "edges", "outcomes", "metrics"):
        assert_frame_equal(tc.open(first).table(name), tc.open(second).table(name), abs_tol=1e-5)
