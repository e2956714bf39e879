"""Questions across measures, conditions and models."""
