"""What a store's abstractions are of, for the first screen and for the methods."""

from collections.abc import Iterator

import polars as pl

from tidycircuits.questions.abstraction_words import BUILT_IN
from tidycircuits.questions.readings import listed, span
from tidycircuits.report.studied import Lists
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.abstractions import FIDELITY, MARGIN
from tidycircuits_schemas.store.circuits import Row

_NULLS = {
    "random_site": "random sites",
    "shuffled_pair": "shuffled pairs",
    "untrained_model": "an untrained model",
    "unwired_model": "models with random weights",
    "permuted_answer": "permuted answers",
}


def studied_lists(store: StoreTables) -> Lists:
    """Of the first run of each model and task."""
    runs = store.table("mdl_runs").unique(["model", "setting"], keep="first", maintain_order=True)
    lists: Lists = {}
    for run in runs.to_dicts():
        lists |= _of_run(store, run, f" ({run['setting']})" if len(runs) > 1 else "")
    return lists


def _of_run(store: StoreTables, run: Row, suffix: str) -> Lists:
    def table(name: str) -> pl.DataFrame:
        return store.table(name).filter(run_id=run["run_id"])

    words = BUILT_IN.get(run["setting"], {})
    prompts = table("mdl_inputs")
    example = prompts.filter(family="canonical").row(0, named=True)
    alike = prompts.filter(family="shift", combination=example["combination"])["prompt"]
    lines = {"model": run["model"], "prompt": example["prompt"]}
    if len(alike):
        lines["shift prompt"] = alike[0]

    digit = example["combination"] // pl.col("stride") % pl.len().over("variable")
    values = table("mdl_variables").filter(pl.col("z") == digit).sort("stride", descending=True)
    answers = [*run["answers"].split(), "another token"]
    predicted = table("mdl_hypotheses").filter(combination=example["combination"])

    def line(name: str, in_example: str) -> str:
        return f"{words[name]}; here {in_example}" if name in words else f"here {in_example}"

    return {
        f"The model, and an example{suffix}": lines,
        f"The variables{suffix}": {
            name: line(name, value) for name, value in values.select("variable", "label").rows()
        },
        f"What each hypothesis claims{suffix}": {
            name: line(name, answers[y]) for name, y in predicted.select("hypothesis", "y").rows()
        },
    }


def methods_of_runs(store: StoreTables) -> Iterator[str]:
    """A paragraph for each model and criterion, in which [[key]] is a citation."""
    every = store.table("mdl_runs")
    for runs in every.partition_by("model", "setting", "design", maintain_order=True):
        first = runs.row(0, named=True)
        tried = [phrase for run in runs.to_dicts() for phrase in _candidates(run)]
        of_runs = pl.col("run_id").is_in(runs["run_id"].implode())
        swaps = store.table("mdl_tuples").filter(of_runs, pairing="real", split="test")
        measured = store.table("mdl_cells").filter(of_runs, status="recorded")
        n_swaps = span(swaps["run_id"].value_counts()["count"], ",.0f")
        criterion = _criterion(first["design"], set(measured["arm"]))
        yield (
            f"To test causal abstractions [[abstraction]] of {first['model']}, we "
            f"{', and '.join(dict.fromkeys(tried))}. Candidates were tested on {n_swaps} "
            f"interchange interventions in the residual stream. {criterion}"
        )


def _candidates(run: Row) -> Iterator[str]:
    where = ""
    if run["subspace"]:
        where = f", in learnt subspaces of {counted(run['subspace'], 'dimension')} [[das]]"
    if run["maps"]:
        n_hypotheses = len(run["hypotheses"].split())
        yield (
            f"searched {run['n_sites']} sites under {n_hypotheses} "
            f"{'hypothesis' if n_hypotheses == 1 else 'hypotheses'}, with "
            f"{counted(len(run['maps'].split()), 'kind')} of readout and up to "
            f"{counted(max(map(int, run['budgets'].split())), 'site')} a variable{where}"
        )
    if run["declared"]:
        yield f"declared a candidate in advance{where}"


def _criterion(design: str, measured: set[str]) -> str:
    families = [words for family, words in _NULLS.items() if family in measured]
    nulls = f"The nulls were {listed(families)}." if families else "No nulls were run."
    if design == "locked":
        return (
            "We applied the locked criterion of minimum description length [[mdl]], by which a "
            f"candidate must need fewer bits than nulls of its own complexity. {nulls}"
        )
    return (
        "We applied a calibrated form of a criterion of minimum description length [[mdl]]. It "
        f"asks for a hit rate of {FIDELITY:.0%} in every stratum of held-out interventions, sites "
        f"that copy neither the input nor the output, and {MARGIN} bits an intervention fewer "
        f"than the best null, which is sought only for a faithful candidate. {nulls}"
    )
