"""What a store's circuits are of: its models, methods, prompts and caveats."""

import json
from typing import NamedTuple

import polars as pl

from tidycircuits.core.groups import groups
from tidycircuits.questions.readings import listed, span
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.store.about import About

Lists = dict[str, dict[str, str]]  # under each heading, a line for each name

_LETTERS_OF_A_PROMPT = 240
_ANSWERS_NAMED = 3
_MODELS_NAMED = 8
_PROXY = (
    "The frequency bands come from the tokenizer's merge order, which is only a proxy for corpus "
    "frequency. For Pythia its rank correlation with frequency in the Pile is 0.97 among "
    "standalone words, but 0.83 among all lowercase word-initial tokens, which these bands draw "
    "on and which include word fragments. Name a token_counts file in the study to use real counts."
)
_APPROXIMATE = (
    "The method acdc-fast approximates ACDC: it judges an edge exactly at its destination and to "
    "second order downstream. The accuracies here are measured exactly."
)


class Searched(NamedTuple):
    """The discovered circuits of one model and method."""

    model: str
    method: str
    variant: str | None
    circuits: pl.DataFrame

    def sizes(self) -> str:
        """As in "380 to 449 edges"."""
        counts = self.circuits["n_edges"].drop_nulls()
        return f"{span(counts, ',.0f')} edges" if len(counts) else "unknown size"


def searches(store: StoreTables) -> list[Searched]:
    """In the order of the models' sizes."""
    found = store.circuits.filter(kind="discovered")
    places = {model: place for place, model in enumerate(store.models["model"])}
    listing = [
        Searched(key["model"], key["method"], key["variant"], rows)
        for key, rows in groups(found, ["model", "method", "variant"])
    ]
    return sorted(listing, key=lambda one: places.get(one.model, 0))


def replicate(store: StoreTables) -> str:
    """What the store's draws are called."""
    return "fold" if len(store.choices) else "draw"


def model_lines(store: StoreTables) -> dict[str, str]:
    """Each model with how its circuits were found."""
    lines: dict[str, list[str]] = {}
    for one in searches(store):
        chosen = store.choices.filter(model=one.model, method=one.method)["size"]
        sizes = one.sizes()
        if len(chosen):
            kept = one._replace(circuits=one.circuits.filter(size=chosen[0])).sizes()
            sizes = f"{kept}: the best {chosen[0]:,}, less any dead ends"
        draws = counted(one.circuits["draw"].n_unique(), replicate(store))
        lines.setdefault(one.model, []).append(f"{one.method} in {draws}, {sizes}")
    return {model: "; ".join(dict.fromkeys(parts)) for model, parts in lines.items()}


def conditions_are_models(store: StoreTables) -> bool:
    """As in a comparison of checkpoints."""
    conditions = set(store.conditions["condition"])
    return bool(conditions) and conditions <= set(store.models["model"])


def model_lists(store: StoreTables) -> Lists:
    """The `model_lines` under their heading."""
    lines = model_lines(store)
    if not lines:
        return {}
    if conditions_are_models(store):
        models = listed(store.conditions["condition"], _MODELS_NAMED)
        lines = {"conditions": models, "circuits": "; ".join(lines.values())}
        return {"Models on the same prompts": lines}
    return {f"{'Model' if len(lines) == 1 else 'Models'}, and how the circuits were found": lines}


def example_prompts(store: StoreTables, about: About) -> pl.DataFrame:
    """One for each condition that has any. Without its words, a prompt is shown as token ids."""
    rows = []
    by_condition = store.prompts.partition_by("condition", as_dict=True)
    for condition in store.conditions["condition"]:
        prompts = by_condition.get((condition,))
        if prompts is None:
            continue
        example = about.examples.get(condition)
        if example and example.ids in prompts["clean"].to_list():
            answers = listed(example.answers, _ANSWERS_NAMED).replace(" and ", " or ")
            shown = example.clean, example.corrupt, answers
        else:
            clean, corrupt, answer = prompts.select("clean", "corrupt", "answer").row(0)
            shown = f"token ids {clean}", f"token ids {corrupt}", f"token {answer}"
        rows.append((condition, *map(_shortened, shown)))
    schema = dict.fromkeys(["condition", "prompt", "twin", "answer"], pl.String)
    return pl.DataFrame(rows, schema, orient="row")


def _shortened(text: str) -> str:
    if len(text) <= _LETTERS_OF_A_PROMPT:
        return text
    half = _LETTERS_OF_A_PROMPT // 2
    return f"{text[:half]} … {text[-half:]}"


def notes_on_data(store: StoreTables) -> list[str]:
    notes = []
    if any(job["settings"].get("frequencies") == "merge order" for job in store.jobs):
        notes.append(_PROXY)
    if "acdc-fast" in store.circuits["method"]:
        notes.append(_APPROXIMATE)
    notes += [job["left_out"] for job in store.jobs if "left_out" in job]
    return list(dict.fromkeys(notes))


def unevaluated(store: StoreTables) -> str | None:
    """The head of a study that evaluates the store's circuits, if it has some and no results."""
    models = store.circuits["model"].unique().sort().to_list()
    if not models or not store.metrics.is_empty():
        return None
    ports = '\nports = "split"' if (store.edges["port"] != "joint").any() else ""
    return f"models = {json.dumps(models, ensure_ascii=False)}{ports}"
