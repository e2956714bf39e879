"""The store as users meet it: its tables, and the table of features that is derived from them."""

import polars as pl

from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError as InputError
from tidycircuits_schemas.store.folder import StoreLike


class Store(StoreTables):
    """A store's tables in flat form: a circuit's columns stand in place of its id.

    Each table is read once, so open the store again to see what was added to it since.
    """

    @property
    def features(self) -> pl.DataFrame:
        """`circuit_features` of the whole store: a row per discovered circuit."""
        from tidycircuits.verbs.across.features import store_features  # slow, and seldom needed

        return store_features(self)


def open(path: StoreLike) -> Store:
    """Open a folder or a named example store. Raises `InputError` if it is none, or jobs clash.

    >>> store = tc.open("two-route")
    >>> sorted(store.conditions["condition"])
    ['lookup', 'recall']
    """
    return Store(path)
