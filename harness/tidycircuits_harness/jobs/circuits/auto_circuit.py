"""The earlier place of `models/auto_circuit.py`."""

from tidycircuits_harness.models.auto_circuit import AutoCircuit, _restore_old_names

__all__ = ["AutoCircuit", "_restore_old_names"]
