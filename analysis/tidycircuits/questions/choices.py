"""What a study with folds has chosen, as the defaults of its analyses."""

from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from tidycircuits.core.scale import faithfulness_in
from tidycircuits.questions.question import OF_CIRCUITS, Question
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.kinds.circuits import CIRCUIT_KINDS
from tidycircuits_schemas.kinds.metrics import Metric

_METHOD = ["model", "method", "variant"]
_AT_EVERY_SIZE = [kind.name for kind in CIRCUIT_KINDS.values() if kind.is_series]
_VIEWS: WeakKeyDictionary[StoreTables, dict[int | None, StoreTables]] = WeakKeyDictionary()


def chosen_metric(store: StoreTables) -> Metric | None:
    metrics = store.choices["metric"].unique()
    return faithfulness_in(metrics[0]) if len(metrics) == 1 else None


def with_choices(
    store: StoreTables, question: Question, options: dict[str, Any]
) -> tuple[StoreTables, dict[str, Any]]:
    """The store at one size, and the verb's options with the chosen size and metric."""
    options = dict(options)
    metric = chosen_metric(store)
    if metric and "metric" in question.options and question.needs != "outcomes":
        options.setdefault("metric", metric.name)

    if "size" in signature(question.verb).parameters:
        if len(store.choices):
            options.setdefault("size", store.choices["size"][0])
        return _at_size(store, None), options
    size = options.pop("size", None)
    if size == "all" or (size is None and question.across_sizes):
        return store, options
    sizes = store.circuits.filter(kind="discovered")["size"].drop_nulls().unique().sort().to_list()
    if size is not None and size not in sizes:
        known = f"choose from {', '.join(map(str, sizes))} or all" if sizes else "none has a size"
        raise InputError(f"{option('size', size)}: {store.path} has no such circuits; {known}")
    return _at_size(store, size), options


def _at_size(store: StoreTables, size: int | None) -> StoreTables:
    if size is None and store.choices.is_empty():
        return store
    views = _VIEWS.setdefault(store, {})
    if size not in views:
        views[size] = _AtSize(store, size)
    return views[size]


class _AtSize(StoreTables):
    """A store without the circuits of other sizes than this or, for None, than the chosen ones."""

    def __init__(self, whole: StoreTables, size: int | None) -> None:
        vars(self).update(vars(whole))  # whatever has been read
        for name in OF_CIRCUITS:
            setattr(self, name, self._kept(getattr(whole, name), size))

    def table(self, name: str) -> pl.DataFrame:
        rows: pl.DataFrame = getattr(self, name) if name in OF_CIRCUITS else super().table(name)
        return rows

    def _kept(self, rows: pl.DataFrame, size: int | None) -> pl.DataFrame:
        has_size = pl.col("size").is_not_null() & ~pl.col("kind").is_in(_AT_EVERY_SIZE)
        if size is not None:
            needs_no_size = pl.col("kind").is_in(["full", "empty", "scored", *_AT_EVERY_SIZE])
            return rows.filter(needs_no_size | (pl.col("size") == size))
        others = rows.with_row_index("_row").filter(has_size)
        others = others.join(self.choices, _METHOD, "semi", nulls_equal=True)
        others = others.join(self.choices, [*_METHOD, "size"], "anti", nulls_equal=True)
        return rows.filter(~pl.int_range(pl.len()).is_in(others["_row"].to_list()))
