"""Studies whose circuits are the top edges of resampled means of per-prompt scores.

A population is an array [prompts, edges] of scores, and a draw samples it with replacement, so the
true overlaps can be had to any precision. Edges rise and fall together, as in real circuits.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

import tidycircuits as tc


def stand_in(n_edges=300, n_prompts=256, seed=0):
    """Two populations whose scores have long tails, and noise that a few factors drive."""
    random = np.random.default_rng(seed)
    scale = np.exp(random.normal(0, 1.2, n_edges))
    mean = random.normal(size=n_edges)
    loadings = random.normal(size=(4, n_edges))
    populations = []
    for _ in range(2):
        noise = random.normal(size=(n_prompts, 4)) @ loadings * 2
        noise += random.normal(size=noise.shape) * 2
        populations.append(scale * (mean + random.normal(0, 0.4, n_edges) + noise - noise.mean(0)))
    return populations


def noisier(population, factor):
    """The same mean scores, with more noise around them."""
    return population.mean(0) + factor * (population - population.mean(0))


@dataclass
class Design:
    populations: list  # one per condition
    n_draws: int
    counts: list  # discovery prompts per condition
    n_shared: int = 0  # of them, how many all of a condition's draws have
    size: int = 100

    def means(self, n_studies, random):
        """Mean scores [studies, conditions, draws, edges]."""
        means = []
        for scores, count in zip(self.populations, self.counts, strict=True):
            even = np.full(len(scores), 1 / len(scores))
            weights = random.multinomial(count - self.n_shared, even, (n_studies, self.n_draws))
            weights += random.multinomial(self.n_shared, even, (n_studies, 1))
            means.append(weights.astype(np.float32) @ scores.astype(np.float32) / count)
        return np.stack(means, 1)

    def top(self, means):
        return np.argpartition(-np.abs(means), self.size, axis=-1)[..., : self.size]

    def edges(self, n_studies, seed=0):
        means = self.means(n_studies, np.random.default_rng(seed))
        kept = np.array([self.top(study).copy() for study in means])
        study, condition, draw, _ = np.indices(kept.shape).reshape(4, -1)
        rows = pl.DataFrame(
            {"study": study, "condition": condition, "draw": draw, "src": kept.ravel()}
        )
        return rows.with_columns(pl.format("c{}", "condition").alias("condition"), dst=0)

    def prompts(self):
        """A table in which the draws share prompts as they do in `means`."""
        rows = [
            (f"c{c}", draw, "train", i, [c, -1 if i < self.n_shared else draw, i])
            for (c, count), draw in product(enumerate(self.counts), range(self.n_draws))
            for i in range(count)
        ]
        return pl.DataFrame(rows, ["condition", "draw", "split", "prompt", "clean"], orient="row")

    def kept(self, n_circuits=2000):
        """Many independent circuits, as flags [circuits, conditions, 2, edges]."""
        many = Design(self.populations, 2, self.counts, size=self.size)
        means = many.means(n_circuits, np.random.default_rng(99))
        kept = np.zeros_like(means)
        np.put_along_axis(kept, self.top(means), 1, axis=-1)
        return kept

    def truth(self, n_circuits=2000):
        """The mean overlaps of many independent circuits."""
        kept = self.kept(n_circuits)
        index = np.zeros((len(self.counts),) * 2)
        for s, t in np.ndindex(index.shape):
            shared = kept[:, s, 0] @ kept[:, t, 1].T
            index[s, t] = np.mean(shared / (2 * self.size - shared))
        within = index.diagonal().mean()
        between = index[~np.eye(len(index), dtype=bool)].mean()
        return {"within": within, "between": between, "gap": within - between}

    def gaps(self, n_studies, **options):
        return tc.jaccard_gap(self.edges(n_studies), by="study", **options)

    def named_edges(self, n_studies):
        """Per study of two conditions, how many edges are `named`, and the share that is `false`.

        An edge is falsely named unless it is in 5 points more of all circuits, on the side named.
        """
        edges = self.edges(n_studies).cast({"src": pl.String, "dst": pl.String})
        rows = tc.presence_differences(edges, by="study")
        of_a, of_b = self.kept().mean((0, 2))
        lead = pl.Series((of_a - of_b)[rows["src"].cast(int)]) * rows["estimate"].sign()
        rows = rows.select("study", named=pl.col("call") == "different", false=lead < 0.05)
        false = pl.col("false").filter("named").mean().fill_null(0)
        return rows.group_by("study").agg(pl.sum("named"), false)


def coverage(result, truth):
    """Per term, the share of studies whose interval holds the truth."""
    true = pl.col("term").replace_strict(truth)
    held = result.select("term", held=true.is_between("conf_low", "conf_high").fill_null(False))
    return dict(held.group_by("term", maintain_order=True).mean().rows())


def findings(result):
    """Per study, whether the gap was `tested`, `rejected`, and `flagged` for unequal noise."""
    return result.filter(term="gap").select(
        tested=pl.col("p_value").is_not_null(),
        rejected=(pl.col("p_value") <= 0.05).fill_null(False),
        flagged=pl.col("reason").fill_null("").str.contains("unequal noise"),
    )
