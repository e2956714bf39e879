"""Into and out of a store: import, export, status and validation."""
