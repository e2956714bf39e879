"""Studies of function with a known truth, prompt by prompt, and the verdict on them."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy import special

import tidycircuits as tc
from designs import edge_frame, random_circuits
from tidycircuits.verbs.function.cube import Cube
from tidycircuits.verbs.verdict.answers import Answers
from tidycircuits.verbs.verdict.criteria import Case, checked_criteria
from tidycircuits.verbs.verdict.evidence import Condition, Evidence
from tidycircuits.verbs.verdict.pairs import bar_of, judge_pairs


def level(k, accuracy=0.9, cells=None):
    """Means [circuit, test] that are all alike, but for `cells` {(circuit, test): accuracy}."""
    means = np.full((k, k), accuracy, dtype=float)
    for place, value in (cells or {}).items():
        means[place] = value
    return means


@dataclass(frozen=True)
class Simulation:
    means: np.ndarray  # the true accuracy [circuit, test]
    n_draws: int
    n_prompts: int = 225
    model: float = 1.0  # its accuracy
    noise: float | np.ndarray = 0.0  # the SD over draws of a circuit's true probit on a condition
    agreement: float = 0.0  # the share of a prompt's luck that all circuits have in common
    one_test_set: bool = False
    two_way: bool = False
    options: dict = field(default_factory=dict)  # of the verdict

    def answers(self, random):
        """Right or wrong [draw, circuit, test, prompt]."""
        k = len(self.means)
        shape = self.n_draws, k, k
        # Scaled so that each cell keeps its mean. Near the ceiling its accuracy is then skewed.
        probits = special.ndtri(self.means) * np.sqrt(1 + np.square(self.noise))
        probits = probits + self.noise * random.normal(size=shape)
        if self.one_test_set:  # a prompt suits some conditions' circuits, in every draw
            common = random.normal(size=(1, k, k, self.n_prompts))
        else:
            common = random.normal(size=(self.n_draws, 1, k, self.n_prompts))
        own = random.normal(size=(*shape, self.n_prompts))
        luck = np.sqrt(self.agreement) * common + np.sqrt(1 - self.agreement) * own
        return luck < probits[..., None]

    def tables(self, answers):
        """The `metrics`, `outcomes` and `prompts` of a store."""
        n_draws, k, _, n = answers.shape
        names = pl.Series([f"c{i}" for i in range(k)])
        draw, circuit, test, prompt = np.indices(answers.shape).reshape(4, -1)
        outcomes = pl.DataFrame(
            {
                "condition": names[circuit],
                "draw": draw + 1,
                "test_condition": names[test],
                "test_draw": draw + 1,
                "prompt": prompt,
                "correct": answers.ravel(),
            }
        ).with_columns(model=pl.lit("toy"), kind=pl.lit("discovered"))
        keys = outcomes.drop("prompt", "correct").columns
        discovered = outcomes.group_by(keys).agg(value=pl.col("correct").mean(), n=pl.len())
        whole = discovered.select("model", "test_condition", "test_draw", "n").unique()
        whole = whole.with_columns(kind=pl.lit("full"), value=self.model)
        metrics = pl.concat([discovered, whole], how="diagonal").with_columns(
            metric=pl.lit("accuracy"), chance=pl.lit(0.5 if self.two_way else None, pl.Float64)
        )

        draw, test, prompt = np.indices((n_draws, k, n)).reshape(3, -1)
        test_set = np.zeros_like(draw) if self.one_test_set else draw
        tokens = np.column_stack([test, prompt, test_set])
        prompts = pl.DataFrame(
            {"condition": names[test], "draw": draw + 1, "prompt": prompt, "clean": tokens}
        ).with_columns(pl.col("clean").arr.to_list(), split=pl.lit("test"))
        prompts = prompts.with_columns(corrupt="clean", answer=1, two_way=self.two_way)
        return {"metrics": metrics, "outcomes": outcomes, "prompts": prompts}

    def verdicts(self, n_runs, *, seed=0, structure=True, leave_out=(), **options):
        """The row of `tc.verdict` for each of so many studies, whose edges differ.

        Without `structure`, equivalence shows in `n_decided`, and the runs are quicker.
        """
        random = np.random.default_rng(seed)
        edges = edge_frame(random_circuits(len(self.means), self.n_draws, specific=0.7))
        rows = []
        for _ in range(n_runs):
            tables = self.tables(self.answers(random))
            given = {name: table for name, table in tables.items() if name not in leave_out}
            rows.append(
                tc.verdict(edges if structure else edges.clear(), **given, **self.options | options)
            )
        return pl.concat(rows).with_columns(
            genuine=pl.col("verdict") == "genuine",
            equivalent=(pl.col("verdict") != "genuine")
            & (pl.col("n_decided") == pl.col("n_pairs")),
        )

    def judged(self, answers, *, with_outcomes=True, **options):
        """The pairs and their bar, as `tc.verdict` finds them, but quickly: without tables."""
        n_draws, k, _, n = answers.shape
        criteria = checked_criteria("accuracy", **self.options | options)
        prompts = np.arange(n_draws * n).reshape(n_draws, n)
        if self.one_test_set:
            prompts %= n
        conditions = [
            Condition(
                name=f"c{t}",
                model=self.model,
                chance=0.5 if self.two_way else 0.0,
                counts=np.full(n_draws, float(n)),
                prompt_sets=list(prompts),
                answers=Answers(answers[:, :, t].astype(float), prompts) if with_outcomes else None,
                undefined=None,
            )
            for t in range(k)
        ]
        unused = np.full((n_draws, k), np.nan)
        names = [condition.name for condition in conditions]
        cube = Cube(names, list(range(n_draws)), answers.mean(-1), core=unused)
        evidence = Evidence(criteria.metric, cube, conditions)
        case = Case(
            evidence, in_accuracy=None, unevaluated=[], margin=criteria.margin, no_margin=None
        )
        return judge_pairs(case, criteria), bar_of(case, criteria)


def finding(pairs):
    if any(pair.genuine for pair in pairs):
        return "genuine"
    return "equivalence" if all(pair.equivalent for pair in pairs) else None


def stopped(study, answers, looks, *, stated):
    """The finding at the first look that has one. The verdict is told of the looks if `stated`."""
    options = {"looks": looks} if stated else {}
    findings = (finding(study.judged(answers[:n], **options)[0]) for n in looks)
    return next(filter(None, findings), None)


# The designs on which a mean over conditions misleads. Those of structure are tested beside it.
ONE_FAILURE = level(5, cells={(0, 1): 0.6})
ONE_HARD_CONDITION = level(5, cells={(s, 0): 0.7 for s in range(1, 5)})
ONE_NOISY_CONDITION = level(5, 0.995, {(0, 0): 0.6} | {(s, 0): 0.5 for s in range(1, 5)})
ONE_IMPOSSIBLE_CONDITION = level(3, cells={(s, 2): 0.005 for s in range(3)})
FEEBLE_MODEL = level(3, 0.004) + 0.032 * np.eye(3)
ONE_BETTER_CIRCUIT = level(3, 0.78, {(0, t): 0.9 for t in range(3)})
AT_THE_MARGIN = level(2, 0.85) + 0.05 * np.eye(2)
