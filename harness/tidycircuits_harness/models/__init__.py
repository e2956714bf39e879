"""Foreign models: the table of families, and loading."""
