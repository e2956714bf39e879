"""Running a named analysis on a store."""

from inspect import Parameter, signature
from typing import Any

import polars as pl

from tidycircuits.core.design import matching
from tidycircuits.core.frames import check_choice, key_columns, names, require, window
from tidycircuits.core.groups import REPLICATES, SETTINGS
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.questions.question import Analysis
from tidycircuits.store import StoreTables
from tidycircuits.verbs.across.features import store_features
from tidycircuits.verbs.function.thresholds import swept_thresholds
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import TABLES

_VIEW = ("ablation", "granularity", "split")
_NEVER_POOLED = (
    *SETTINGS,
    "method",
    *REPLICATES,
    "kind",
    "sharing",
    "test_split",
    *_VIEW,
    "metric",
)
_HOW_TO_GET = {
    "circuits": "run `tidycircuits extract`, or `tidycircuits import` a table of edges",
    "edges": "run `tidycircuits extract` with a [[discovery]], or `tidycircuits import` edges",
    "scores": "run `tidycircuits extract` with the method eap or eap-ig, or `import` scores",
    "metrics": "evaluate the circuits with `tidycircuits extract`, or `import` their results",
    "outcomes": "evaluate the circuits with `tidycircuits extract`, or `import` their outcomes",
}


class NothingToShow(InputError):
    """The store has the table, but no rows of the kind that the analysis reads."""


def analyze(
    store: StoreTables, analysis: str, *, fdr: bool = False, **options: Any
) -> pl.DataFrame:
    """Run a named analysis on a store, with conditions in the order of their ranks.

    `options` go to the verb. A general verb reads `features`, or the `table` that is named, and
    never pools settings. `fdr` adjusts the p-values, with each term as a family.
    """
    check_choice("analysis", analysis, list(ANALYSES))
    chosen = ANALYSES[analysis]
    parameters = signature(chosen.verb).parameters
    # These two suit every analysis, even one that agrees with the paper or does not resample.
    for name in {"as_published", "seed"} - parameters.keys():
        options.pop(name, None)
    if not (store.n_rows(chosen.needs) or (chosen.needs == "metrics" and len(store.metrics))):
        cure = chosen.how_to_get or _HOW_TO_GET[chosen.needs]
        raise InputError(f"{store.path} has no {chosen.needs}; {cure}")
    arguments = {name: _frame(store, name) for name in parameters if name in TABLES}
    arguments |= {"store": store} if "store" in parameters else {}
    arguments |= (
        _general(store, chosen, dict(options)) if chosen.table else chosen.defaults | options
    )

    needed = {name for name, p in parameters.items() if p.default is Parameter.empty}
    for problem, wrong in (
        ("takes no", arguments.keys() - parameters),
        ("needs", needed - arguments.keys()),
    ):
        if wrong:
            raise InputError(f"the analysis {analysis} {problem} --{min(wrong).replace('_', '-')}")
    if (rows := chosen.verb(**arguments)).is_empty():
        asked = "".join(f", {name} {value}" for name, value in options.items())
        raise NothingToShow(
            f"{store.path} has no {chosen.needs} that the analysis {analysis} can use{asked}"
        )
    if fdr:
        rows = adjust_fdr(rows, family=[name for name in ("measure", "term") if name in rows])
    return _by_rank(rows, store.conditions["condition"].to_list())


def _frame(store: StoreTables, name: str) -> Any:
    return getattr(store, name) if hasattr(StoreTables, name) else store.table(name)


def _general(store: StoreTables, chosen: Analysis, options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a verb that takes any frame."""
    table = options.pop("table", chosen.table)
    data = _table(store, table, {name: options.pop(name) for name in _VIEW if name in options})
    parameters = signature(chosen.verb).parameters
    defaults = {  # of a default list of measures, those that this store has
        name: [v for v in value if v in data and data[v].is_not_null().any()]
        if isinstance(value, tuple)
        else value
        for name, value in chosen.defaults.items()
    }
    for name, value in (defaults | options).items():
        if value == []:
            raise NothingToShow(
                f"{store.path} has none of the measures that --{name} names by default"
            )
        if isinstance(value, list) and parameters.get(name) and parameters[name].annotation is str:
            if len(value) > 1:
                raise InputError(f"--{name} takes one column here")
            options[name] = value[0]
    arguments = defaults | options
    if table != "sweep":
        roles = ("group", "block", "unit", "cluster", "strata", "item", "factors")
        used = {column for role in roles for column in names(arguments.get(role))}
        used |= {"model"} if chosen.across_models else set()
        apart = [c for c in _NEVER_POOLED if c in data and (c == "model" or data[c].n_unique() > 1)]
        keys = [c for c in apart if c not in used] + names(arguments.get("by"))
        arguments["by"] = list(dict.fromkeys(keys))
    return {next(iter(parameters)): data} | arguments


def _table(store: StoreTables, name: str, view: dict[str, str]) -> pl.DataFrame:
    check_choice("table", name, ["features", "condition-pairs", "pairs", "sweep", *TABLES])
    if name in TABLES:
        rows: pl.DataFrame = _frame(store, name)
        view = {
            "test_split" if k == "split" and "test_split" in rows else k: v for k, v in view.items()
        }
        return matching(require(rows, view), dict(view))
    if name == "sweep" and "sweep" in store.circuits["kind"] and not view:
        return swept_thresholds(store.metrics, store.circuits, store.models)
    if name == "sweep":
        rows = _table(store, "features", view)
        keys = [column for column in SETTINGS if column in rows]
        return rows.group_by(keys, maintain_order=True).agg(
            pl.col("n_edges", "edge_fraction", "kl", "retention").mean()
        )
    return (
        store_features(store)
        if name == "features" and not view
        else analyze(store, name, fdr=False, **view)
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
        *(pl.col(c).replace_strict(ranks, default=len(ranks)) for c in conditions),
        maintain_order=True,
    )
