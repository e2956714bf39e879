"""Causal abstractions and their nulls."""
