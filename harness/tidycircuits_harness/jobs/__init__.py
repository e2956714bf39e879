"""The work that a study asks for, as jobs that write tables."""
