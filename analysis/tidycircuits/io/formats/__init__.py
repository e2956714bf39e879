"""A file for each outside format, which reads it and writes it."""
