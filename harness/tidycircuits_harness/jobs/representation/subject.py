"""The earlier name of `ModelScope`."""

from tidycircuits_harness.jobs.representation.scope import ModelScope

Subject = ModelScope
