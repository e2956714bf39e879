"""The name under which ACDC knows the loss of a search on a difference."""

from tidycircuits_harness.engine.objectives import SquaredGap

LogitGap = SquaredGap
