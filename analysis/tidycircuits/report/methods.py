"""The methods of a study as a paper would give them, filled in from its store."""

from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any

import polars as pl

from tidycircuits.core.scale import faithfulness_in
from tidycircuits.questions.readings import listed, span
from tidycircuits.report.abstractions import methods_of_runs
from tidycircuits.report.answers import Answer
from tidycircuits.report.references import REFERENCES, Reference
from tidycircuits.report.studied import Searched, conditions_are_models, replicate, searches
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

# In these texts, [[key]] is a citation.
_METHODS = {
    "acdc": "ACDC [[acdc]]",
    "acdc-fast": "a second-order approximation of ACDC [[acdc]]",
    "auto-circuit": "ACDC [[acdc]], as implemented in auto-circuit [[auto-circuit]]",
    "eap": "edge attribution patching [[eap]]",
    "eap-ig": "edge attribution patching with integrated gradients [[eap-ig]]",
    "nested": "a learned ranking of all edges, after Matryoshka attribution [[matryoshka]]",
}
_MODELS = ("pythia", "gpt2")  # each is both a part of a model's name and a key
_TASKS = {
    "lsc": "the sequence-copying task [[phantom]]",
    "ioi": "indirect object identification [[ioi]]",
    "greater-than": "the greater-than task [[greater-than]]",
    "sva": "subject-verb agreement",
    "two-route": "a synthetic task with two cues",
}
_CONDITIONS_NAMED = 12


def methods(store: StoreTables, answers: Mapping[str, Answer]) -> tuple[list[str], list[Reference]]:
    """Its paragraphs, and what they cite."""
    paragraphs = []
    if searches(store):
        paragraphs += [" ".join(_design(store)), " ".join(_tests(store, answers))]
    paragraphs += methods_of_runs(store)
    paragraphs.append(
        f"All statistics are from tidycircuits {version('tidycircuits')} [[tidycircuits]]."
    )
    text = "\n".join(filter(None, paragraphs))
    cited = [work for key, work in REFERENCES.items() if f"[[{key}]]" in text]
    for work in cited:
        text = text.replace(f"[[{work.key}]]", f"({work.cited})")
    return text.split("\n"), sorted(cited, key=lambda work: (work.authors, work.year))


def _design(store: StoreTables) -> Iterator[str]:
    found = searches(store)
    conditions = store.conditions["condition"]
    task = _TASKS.get(_of_prompts(store, "builtin"))
    named = f"{counted(len(conditions), 'condition')} ({listed(conditions, _CONDITIONS_NAMED)})"
    if conditions_are_models(store):
        yield f"We gave the same prompts to {_models(conditions)}, each of which is a condition."
    else:
        models = _models(one.model for one in found)
        yield f"We studied {models} on {named}{f' of {task}' if task else ''}."
    if len(store.choices):
        counts = store.prompts.filter(split="train")["condition"].value_counts()["count"]
        n_folds = found[0].circuits["draw"].n_unique()
        yield f"Each condition's {span(counts, ',.0f')} prompts were dealt into {n_folds} folds."
        group = _of_prompts(store, "group")
        yield (
            f"Those with one value of “{group}” were dealt and tested as one."
            if group
            else "Distinct prompts counted as independent."
        )
    if n_dropped := _of_prompts(store, "dropped"):
        yield f"We left out {counted(n_dropped, 'row')}, whose tokens did not allow patching."
    imported = {job["kind"] for job in store.jobs}.isdisjoint(["discover", "select"])
    for one in found:
        yield _search(one, replicate(store), is_imported=imported)
    for choice in store.choices.to_dicts():
        yield (
            f"Results are at {choice['size']:,} edges, the least size tried at which the mean "
            f"{faithfulness_in(choice['metric']).label} reached {choice['at_least']} on held-out "
            "prompts, in every condition."
        )
    if len(store.metrics):
        yield _evaluation(store)


def _of_prompts(store: StoreTables, setting: str) -> Any:
    """A setting with which the store's prompts were made, or None."""
    values = (job["settings"].get(setting) for job in store.jobs if job["kind"] == "prompts")
    return next(values, None)


def _models(models: Iterable[str]) -> str:
    names = list(dict.fromkeys(models))
    keys = [key for key in _MODELS if any(key in name.lower() for name in names)]
    return " ".join([listed(names, len(names)), *(f"[[{key}]]" for key in keys)])


def _search(one: Searched, unit: str, *, is_imported: bool) -> str:
    circuits = one.circuits
    draws = counted(circuits["draw"].n_unique(), unit)
    n_conditions = circuits["condition"].n_unique()
    each = f"for each of {n_conditions} conditions " if n_conditions > 1 else ""
    text = f"For {one.model}, a circuit was found {each}in {draws}"
    if one.method != "imported":  # which stands for a method that was not named
        text += f", by {_METHODS.get(one.method, f'the method “{one.method}”')}"
    if is_imported:
        text += ", outside this tool"
    if len(counts := circuits["n_prompts"].drop_nulls()):
        text += f", from {span(counts, ',.0f')} prompts"
    for column, phrase in (("threshold", "at a threshold of {}"), ("size", "cut at {} edges")):
        values = circuits[column].drop_nulls().unique().sort()
        if len(values):
            text += f", {phrase.format(listed((f'{value:,g}' for value in values), len(values)))}"
    if (n_seeds := circuits["seed"].n_unique()) > 1:
        text += f", under up to {n_seeds} seeds"
    return f"{text}. The circuits have {one.sizes()}."


def _evaluation(store: StoreTables) -> str:
    results = store.metrics.filter(kind="discovered", test_split="test")
    counts = results["n"].drop_nulls()
    prompts = f"{span(counts, ',.0f')} test prompts" if len(counts) else "the test prompts"
    where = "outside its fold" if len(store.choices) else "of its draw"
    text = f"Each circuit was scored on {prompts} of each condition {where}"
    if "resample" in results["ablation"]:
        text += (
            ", while all other edges carried their values from a corrupted twin of the prompt "
            "(resample ablation)"
        )
    return f"{text}."


def _tests(store: StoreTables, answers: Mapping[str, Answer]) -> Iterator[str]:
    """Only those that the report shows."""
    if "jaccard" in answers:
        yield (
            "As in earlier work [[phantom]], we compared the mean Jaccard index of circuits "
            "within and between conditions, over pairs from different draws. The gap's one-sided "
            "p-value comes from permuting condition labels within draws, and its interval from "
            "leaving out one draw at a time."
        )
    if "presence-differences" in answers:
        yield (
            "Single edges were tested by the same permutations, at a false discovery rate of 5% "
            "within each pair of conditions [[fdr]]."
        )
    if "score-structure" in answers:
        yield (
            "To test whether conditions use edges differently, each edge's attribution score "
            "[[eap-ig]] was taken as a share of its prompt's total, and condition labels were "
            "permuted, with the mean of t² over the 1,000 largest edges as the statistic. "
            "Single edges "
            "and nodes were named at a false discovery rate of 5% within each pair [[fdr]]."
        )
    if "pair-verdicts" in answers:
        yield from _verdict(answers["pair-verdicts"].rows, len(store.choices) > 0)


def _verdict(pairs: pl.DataFrame, has_folds: bool) -> Iterator[str]:
    judged = pairs.drop_nulls("estimate")
    metric = listed(METRIC_NAMED[name].label for name in judged["scale"].unique().sort())
    yield (
        f"A circuit's loss on another condition is the {metric} of that condition's own circuit "
        "minus its own, on the same prompts, and a pair's crossover is the mean of its two losses."
    )
    if has_folds:
        yield "Its interval holds both the spread of the folds and the noise of the prompts."
    else:
        yield "It has a t interval over draws, widened where the test prompts' noise demands it."
    yield (
        f"With a margin of {judged['margin'][0]:g}, we call the circuits specialised (genuine) if "
        "some crossover is shown to exceed it, at a one-sided level of 5% divided by the number of "
        "pairs. They are not specialised if every crossover's 90% interval lies within it "
        "[[tost]]: a phantom if the edges differ at p ≤ 0.05, and otherwise no difference. "
        "Anything else is inconclusive, and so is a condition whose own circuit is less than "
        "halfway from chance to the model, or on which the model gains less than twice the margin."
    )
