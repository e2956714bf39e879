"""`circuit_size` lives in `anatomy`."""

from tidycircuits.verbs.structure.anatomy import circuit_size

__all__ = ["circuit_size"]
