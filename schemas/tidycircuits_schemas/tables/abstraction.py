"""The tables of causal abstractions and their nulls."""

from tidycircuits_schemas.tables.spec import Table

TABLES: tuple[Table, ...] = ()
