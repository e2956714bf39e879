"""Running a named analysis on a store."""

import logging
from collections.abc import Mapping
from difflib import get_close_matches
from inspect import signature
from typing import Any

import polars as pl

import tidycircuits as tc
from tidycircuits.core.design import matching
from tidycircuits.core.frames import check_choice, key_columns, names, require, window
from tidycircuits.core.groups import REPLICATES, SETTINGS, Grouping, group_keys, wherever_they_vary
from tidycircuits.questions.catalogue import ANALYSES, analyses_taking
from tidycircuits.questions.choices import with_choices
from tidycircuits.questions.factors import AcrossFactor, uncompared
from tidycircuits.questions.question import OF_STRUCTURE, VIEW, Question
from tidycircuits.store import StoreTables, as_store, scored_circuits
from tidycircuits.verbs.across.features import store_features
from tidycircuits.verbs.function.thresholds import swept_thresholds
from tidycircuits_schemas.errors import InputError, first_few, option
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.tables import TABLES

# A warning would stop a program that runs with warnings as errors, and a log record cannot.
_LOG = logging.getLogger("tidycircuits")

# Every analysis accepts these, so that one set of options can go to all. Each comes with the
# reason why it does nothing where the verb lacks it.
_ACCEPTED_EVERYWHERE = {
    "seed": "draws nothing at random",
    "as_published": "has only one procedure",
}

_OF_GENERAL_VERBS = Grouping(
    wherever_they_vary(
        [*SETTINGS, "method", *REPLICATES, "kind", "sharing", "test_split", *VIEW, "metric"]
    )
)
# A column that one of these options names is what the verb works across, so it makes no groups.
_WORKED_ACROSS = ("group", "block", "unit", "cluster", "strata", "item", "factors")

_COMPARING = ("verdict", "jaccard", "pairs")  # they say so if they pass a factor over
_OF_TESTS = ("metrics", "outcomes")
_SHARED_BY_FOLDS = (
    "the draws are folds that share their test prompts, so the intervals of %s are too narrow; "
    "those of held-out, verdict and pair-verdicts allow for that"
)
_ONLY_EDGES_ACROSS = (
    "that is for analyses of edges, such as jaccard. A verdict on checkpoints needs each one's "
    'circuits scored on the others: give `compare` several models, or write across = "model" in '
    "the study. Methods are tested on the same model and prompts, so they have no crossover; "
    "`faithfulness` says which does better"
)
_COMPARE = "run `tidycircuits compare`, or `extract` a study with {}"
_ADD_SECTION = "add [{}] to the study, and run `tidycircuits extract`"
HOW_TO_GET = {
    "circuits": "run `tidycircuits extract`, or `tidycircuits import` a table of edges",
    "edges": "run `tidycircuits extract` with a [[discovery]], or `tidycircuits import` edges",
    "scores": "run `tidycircuits extract` with the method nested or eap-ig, or `import` scores",
    "nodes": "`tidycircuits import` a table of heads, or a file of scored nodes",
    "metrics": "evaluate the circuits with `tidycircuits extract`, or `import` their results",
    "outcomes": "evaluate the circuits with `tidycircuits extract`, or `import` their outcomes",
    "prompt_scores": _COMPARE.format("per_prompt = true in [[discovery]]"),
    "swaps": _COMPARE.format("folds and [swaps]"),
    "tokens": '`extract` a study with builtin = "lsc"',
    "activations": _ADD_SECTION.format("representation"),
    "attention": _ADD_SECTION.format("representation"),
    "attribution": _ADD_SECTION.format("representation"),
    "copying": _ADD_SECTION.format("representation"),
    "lens": _ADD_SECTION.format("representation"),
    "interchange": _ADD_SECTION.format("interventions.interchange"),
    "das": _ADD_SECTION.format("interventions.das"),
    "lesions": _ADD_SECTION.format("interventions.lesions"),
    "mdl_runs": "`extract` a study with an [mdl] section, such as the built-in mdl-planted",
}


class NothingToShow(InputError):
    """The store has the table, but no rows of the kind that the analysis reads."""


def analyze(store: StoreLike, analysis: str, *, fdr: bool = False, **options: Any) -> pl.DataFrame:
    """Run a named analysis on a store, with conditions in the order of their ranks.

    `options` go to the verb. A general verb reads `features`, or the `table` that is named, and
    never pools settings. `fdr` adjusts the p-values, with each term as a family. Every analysis
    accepts `seed` and `as_published`; where they do nothing, the logger "tidycircuits" says so.

    `size` keeps the circuits of one size, or "all". On a store that `compare` made, it and `metric`
    default to what was chosen there. `across` gives an analysis of edges or scores another factor
    as its condition, such as "method": see `as_condition`.

    >>> sizes = tc.analyze("two-route", "size", conf_level=0.9)
    >>> sizes.select("condition", "n", "unit", pl.col("estimate").round(1)).rows()
    [('lookup', 6, 'draw', 24.5), ('recall', 6, 'draw', 21.5)]
    """
    check_choice("analysis", analysis, list(ANALYSES))
    question = ANALYSES[analysis]
    tables = as_store(store)
    options = _checked(question, options)
    needs = _needed_table(question, options)
    if needs and not _has_rows(tables, needs):
        raise InputError(
            "; ".join(filter(None, [f"{tables.path} has no {needs}", HOW_TO_GET.get(needs)]))
        )

    view, chosen_options = with_choices(tables, question, options)
    if factor := chosen_options.pop("across", None):
        view = AcrossFactor(view, question, factor)
    elif question.name in _COMPARING and (note := uncompared(view)):
        _LOG.warning("%s", note)
    rows = question.verb(**_arguments(view, question, chosen_options))
    if rows.is_empty():
        asked = "".join(f", {name} {value}" for name, value in options.items())
        raise NothingToShow(
            f"{tables.path} has no {needs or 'rows'} that the analysis {analysis} can use{asked}"
        )
    if len(tables.choices) and question.needs in _OF_TESTS and not question.fits_folds:
        _LOG.warning(_SHARED_BY_FOLDS, question.name)
    if fdr:
        rows = tc.adjust_fdr(rows, family=[name for name in ("measure", "term") if name in rows])
    return _by_rank(rows, tables.conditions["condition"].to_list())


def _checked(question: Question, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that do something, in the form that the verb takes. Any other is refused."""
    parameters = signature(question.verb).parameters
    checked = {}
    for name, value in options.items():
        if name in question.options:
            checked[name] = _one_if_need_be(question, name, value)
        elif name in parameters:  # a frame or a function
            checked[name] = value
        elif name not in _ACCEPTED_EVERYWHERE:
            raise InputError(
                f"the analysis {question.name} takes no {option(name)}; "
                + _alternative(question, name)
            )
        elif value is not False:
            why = _ACCEPTED_EVERYWHERE[name]
            _LOG.warning("%s does nothing: the analysis %s %s", option(name), question.name, why)
    return checked


def _alternative(question: Question, name: str) -> str:
    """What to do instead of passing an option that the verb lacks."""
    if name == "across" and question.needs not in OF_STRUCTURE:
        return _ONLY_EDGES_ACROSS
    own = [*question.options, "fdr"]
    takes = f"{question.name} takes {', '.join(map(option, own))}"
    if others := list(analyses_taking(name)):
        return f"that is for {', '.join(first_few(others, 6))}; {takes}"
    if close := get_close_matches(name, own, n=1):
        return f"did you mean {option(close[0])}?"
    return takes


def _one_if_need_be(question: Question, name: str, value: Any) -> Any:
    """The command passes a list wherever some analysis takes several values."""
    if question.options[name].several or not isinstance(value, list):
        return value
    if len(value) == 1:
        return value[0]
    what = "name" if str in question.options[name].types else "number"
    message = f"{option(name)} takes one {what} in the analysis {question.name}"
    if others := [other for other, theirs in analyses_taking(name).items() if theirs.several]:
        message += f"; it takes several in {', '.join(first_few(others, 6))}"
    raise InputError(message)


def _needed_table(question: Question, options: Mapping[str, Any]) -> str | None:
    """A general verb needs only the table that it is told to read."""
    table = options.get("table", question.table)
    if table in TABLES:
        return str(table)
    if table in ("pairs", "condition-pairs"):  # analyses, which say what they need
        return None
    return question.needs


def _has_rows(store: StoreTables, table: str) -> bool:
    if store.n_rows(table):
        return True
    return table == "metrics" and not store.metrics.is_empty()  # those that outcomes give


def _arguments(store: StoreTables, question: Question, options: dict[str, Any]) -> dict[str, Any]:
    """All that the verb is called with."""
    parameters = signature(question.verb).parameters
    arguments: dict[str, Any] = {
        name: scored_circuits(store) if name == "scores" else _stored(store, name)
        for name in parameters
        if name in TABLES
    }
    if "store" in parameters:
        arguments["store"] = store
    if question.table:
        arguments |= _general_arguments(store, question, options)
    else:
        arguments |= {**question.defaults, **options}
    required = {
        name for name, parameter in parameters.items() if parameter.default is parameter.empty
    }
    if lacking := required - arguments.keys():
        raise InputError(f"the analysis {question.name} needs {option(min(lacking))}")
    return arguments


def _stored(store: StoreTables, table: str) -> Any:
    """A table as the store's attribute has it, if there is one: read once, and perhaps lazy."""
    return getattr(store, table) if hasattr(StoreTables, table) else store.table(table)


def _general_arguments(
    store: StoreTables, question: Question, options: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of a verb that takes any frame, which is its first."""
    options = dict(options)
    table = options.pop("table", question.table)
    view = {name: options.pop(name) for name in VIEW if name in options}
    data = _general_table(store, table, view)

    arguments = dict(question.defaults)
    for name, measures in question.defaults.items():
        if isinstance(measures, tuple):
            arguments[name] = [m for m in measures if m in data and data[m].is_not_null().any()]
    arguments |= options
    for name, value in arguments.items():
        if isinstance(value, list) and not value:
            raise NothingToShow(
                f"{store.path} has none of the measures that {option(name)} names by default"
            )
    if table != "sweep":  # whose rows are the settings, to be compared
        arguments["by"] = _general_keys(question, data, arguments)
    first = next(iter(signature(question.verb).parameters))
    return {first: data} | arguments


def _general_keys(question: Question, data: pl.DataFrame, arguments: dict[str, Any]) -> list[str]:
    """The settings that the verb does not work across, and then any `by`, which may be one."""
    across = {column for role in _WORKED_ACROSS for column in names(arguments.get(role))}
    if question.across_models:
        across.add("model")
    settings = [name for name in _OF_GENERAL_VERBS.settings if name in data and name not in across]
    keys = group_keys(None, data.select(settings), grouping=_OF_GENERAL_VERBS)
    return list(dict.fromkeys([*keys, *names(arguments.get("by"))]))


def _general_table(store: StoreTables, name: str, view: dict[str, Any]) -> pl.DataFrame:
    """A stored or a derived table, of the results that `view` chooses."""
    check_choice("table", name, ["features", "condition-pairs", "pairs", "sweep", *TABLES])
    if name in TABLES:
        rows: pl.DataFrame = _stored(store, name)
        chosen = dict(view)
        if "split" in chosen and "test_split" in rows:
            chosen["test_split"] = chosen.pop("split")
        return matching(require(rows, chosen), chosen)
    if name == "sweep":
        return _sweep(store, view)
    if name == "features" and not view:
        return store_features(store)
    return analyze(store, name, **view)


def _sweep(store: StoreTables, view: dict[str, Any]) -> pl.DataFrame:
    """A row per setting: of a study's sweeps, or else the means of its discovered circuits."""
    if "sweep" in store.circuits["kind"] and not view:
        return swept_thresholds(store.metrics, store.circuits, store.models)
    features = _general_table(store, "features", view)
    keys = [column for column in SETTINGS if column in features]
    return features.group_by(keys, maintain_order=True).agg(
        pl.col("n_edges", "edge_fraction", "kl", "retention").mean()
    )


def _by_rank(rows: pl.DataFrame, ranked: list[str]) -> pl.DataFrame:
    """Reorder conditions within the groups that stand to their left."""
    conditions = [name for name in key_columns(rows) if name in ("condition", "test_condition")]
    if not conditions:
        return rows
    outer = rows.columns[: rows.columns.index(conditions[0])]
    ranks = {condition: i for i, condition in enumerate(ranked)}
    return rows.sort(
        window(outer).rle_id(),
        *(pl.col(name).replace_strict(ranks, default=len(ranks)) for name in conditions),
        maintain_order=True,
    )
