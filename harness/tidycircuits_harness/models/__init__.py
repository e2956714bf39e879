"""Foreign models: the table of families, finding a model, and loading it."""
