"""The words that a report defines, each where it first uses it."""

import re
from typing import NamedTuple

from tidycircuits.questions.question import Part


class Term(NamedTuple):
    name: str
    pattern: str  # by which it is found in a text
    meaning: str


CIRCUIT_TERMS = (
    Term(
        "circuit",
        "circuits?",
        "the few edges of a model that a search finds to be enough for a task",
    ),
    Term("edge", "edges?", "what one attention head or MLP passes to a later one"),
    Term("dead end", "dead ends?", "an edge that is on no path from the input to the answer"),
    Term("acdc", "acdc(?:-fast)?", "a search that drops each edge whose loss is under a threshold"),
    Term("eap-ig", "eap(?:-ig)?", "a search that estimates each edge's effect from gradients"),
    Term("nested", "nested", "a search that learns one ranking of all edges"),
    Term(
        "condition", "conditions?", "a kind of prompt, or a model, which gets circuits of its own"
    ),
    Term(
        "twin",
        "twins?",
        "a prompt, changed so that its answer no longer follows. Edges outside a circuit carry "
        "the twin's values",
    ),
    Term("draw", "draws?", "a fresh sample of prompts, from which the circuits are found anew"),
    Term("fold", "folds?", "a part of the prompts. Its circuits are tested on the other parts"),
    Term("setting", "settings?", "one model, search method, size of circuit and random seed"),
    Term(
        "crossover",
        "crossovers?|swapping the circuits",
        "what swapping two conditions' circuits costs: the mean of what each does worse than "
        "the other's own circuit",
    ),
    Term(
        "deciding",
        "deciding",
        "of the pair that is most clearly specialised or, if none is, the one whose "
        "interval reaches furthest",
    ),
    Term("margin", "margins?", "the largest crossover that counts as no difference"),
    Term(
        "faithfulness",
        "faithfulness",
        "how much of the model's result a circuit gives: 0 with no edges, and 1 with all",
    ),
    Term(
        "logit difference",
        "logit difference",
        "the right answer's logit minus the wrong answer's",
    ),
    Term("empty circuit", "empty circuit", "the one with no edges, which answers as on the twin"),
    Term(
        "genuine",
        "genuine",
        "the verdict when some pair's crossover is shown to be above the margin",
    ),
    Term(
        "phantom",
        "phantom",
        "the verdict when edges differ, but every crossover is shown to be within the margin",
    ),
    Term(
        "overlap",
        "overlaps?|jaccard",
        "the edges that two circuits share, over those in either (the Jaccard index)",
    ),
    Term("gap", "the gap is|jaccard gap", "overlap within a condition, minus overlap between"),
    Term(
        "a3.h1, m3",
        r"a\d+\.h\d+|m\d+",
        "head 1 of layer 3, and that layer's MLP, both counted from 0. They are a circuit's nodes",
    ),
    Term(
        "slightly, equivalent",
        "are equivalent",
        "of a node or an edge: shown to differ by less than 5% of the largest one's score. It is "
        "called equivalent if no difference at all was detected",
    ),
    Term("core", "cores?", "the edges that the circuits of all conditions have, in one draw"),
    Term(
        "rank", "ranks?|\\w+-ranked", "a condition's place in the order that the study gives them"
    ),
    Term("KL", "KL", "how far a circuit's probabilities of the next token are from the model's"),
    Term("CKA", "CKA", "the likeness of two sets of activations, from 0 to 1"),
)


ABSTRACTION_TERMS = (
    Term(
        "abstraction",
        "abstractions?",
        "a claim that a model keeps some variables at certain sites, and answers from them as a "
        "hypothesis says",
    ),
    Term("site", "sites?", "the residual stream at one (layer, token), both counted from 0"),
    Term(
        "candidate",
        "candidates?",
        "a hypothesis with its sites, and the readouts that decode the variables there. It is "
        "found by a search, or declared in advance",
    ),
    Term(
        "swap",
        "swaps?|tuples?",
        "a pass with one variable's sites overwritten from another prompt; also called a tuple",
    ),
    Term("hit", "hits?", "a swap that both the model and the readouts get right"),
    Term("faithful", "faithful", "with 90% hits or more in every stratum"),
    Term("complexity", "complexity", "the bits that it takes to state a candidate or a null"),
    Term("closed set", "closed set", "prompts that are all tested, and stand for no others"),
    Term("unit", "units?", "prompts that count as one, and are held out together"),
    Term(
        "stratum",
        "stratum|strata",
        "one variable's swaps that should change the answer (effective), those that should not "
        "(inert), or no swap (clean)",
    ),
    Term(
        "null", "nulls?", "a rival that is fitted like a candidate, where nothing should be found"
    ),
    Term("bits", "bits?", "the length of a description. The shorter explanation is the better one"),
    Term("frontier", "frontiers?", "the bits that the best nulls need to code their errors"),
    Term("test gap", "test gaps?", "the bits by which a candidate is below the frontier"),
    Term("shift prompt", "shift prompts?", "a reworded prompt, on which nothing is fitted"),
    Term("copy", "copy|copies", "sites that merely repeat the prompt's tokens, or hold the answer"),
    Term(
        "published criterion",
        "published criterion",
        "the test of Uyar (2026), called locked in the tables",
    ),
    Term(
        "calibrated criterion",
        "calibrated criterion",
        "this tool's test, which was checked on networks whose truth is known",
    ),
)


class Glossary:
    """Hands out each definition once."""

    def __init__(self, defined: frozenset[str] = frozenset()) -> None:
        self.defined = defined

    def new_in(self, text: str, part: Part | None = None) -> list[Term]:
        """With the terms that their definitions use in turn. Abstractions have their own."""
        terms = ABSTRACTION_TERMS if part == Part.ABSTRACTIONS else CIRCUIT_TERMS
        found: list[Term] = []
        while more := [term for term in terms if self._is_new(term, text)]:
            self.defined |= {term.name for term in more}
            found += more
            text = " ".join(term.meaning for term in more)
        return sorted(found, key=terms.index)

    def _is_new(self, term: Term, text: str) -> bool:
        pattern = rf"(?i)(?<![\w-])(?:{term.pattern})(?![\w-])"
        return term.name not in self.defined and bool(re.search(pattern, text))
