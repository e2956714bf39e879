"""Questions of general inference, on any column of any table. None is in the report."""

import tidycircuits as tc
from tidycircuits.questions.question import (
    Question,
)

QUESTIONS: tuple[Question, ...] = (
    Question(
        "mean",
        tc.estimate_mean,
        "What is the mean, with a t interval?",
        needs="edges",
        table="features",
    ),
    Question(
        "bootstrap",
        tc.bootstrap,
        "What is any statistic's interval, percentile or BCa, by cluster and stratum?",
        needs="edges",
        table="features",
    ),
    Question(
        "permutation",
        tc.permutation_test,
        "Do two levels differ, when permuted within blocks?",
        needs="edges",
        table="features",
        defaults={"group": "condition", "block": "draw"},
    ),
    Question(
        "kruskal",
        tc.kruskal_wallis,
        "Do several levels differ?",
        needs="edges",
        table="features",
        defaults={"group": "condition"},
    ),
    Question(
        "mann-whitney",
        tc.mann_whitney,
        "Do two independent levels differ?",
        needs="edges",
        table="features",
        defaults={"group": "condition"},
    ),
    Question(
        "wilcoxon",
        tc.wilcoxon,
        "Do two paired levels differ?",
        needs="edges",
        table="features",
        defaults={"group": "condition", "unit": "draw"},
    ),
    Question(
        "jonckheere",
        tc.jonckheere,
        "Is there a trend over ordered levels?",
        needs="edges",
        table="features",
    ),
    Question(
        "spearman",
        tc.spearman,
        "What is the rank correlation, within strata if asked?",
        needs="edges",
        table="features",
    ),
    Question(
        "fisher",
        tc.fisher_exact,
        "Are two yes-or-no columns associated?",
        needs="edges",
        table="features",
    ),
    Question(
        "effect-size",
        tc.effect_size,
        "What are Cohen's d, CLES and the rank-biserial correlation?",
        needs="edges",
        table="features",
        defaults={"group": "condition"},
    ),
    Question(
        "equivalence",
        tc.equivalence_test,
        "Do two levels differ by less than a margin?",
        needs="edges",
        table="features",
        defaults={"group": "condition", "block": "draw"},
    ),
)
