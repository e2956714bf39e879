"""The tables of activations, attention, lenses and interventions."""

from tidycircuits_schemas.tables.spec import Table

TABLES: tuple[Table, ...] = ()
