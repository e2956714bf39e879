"""The only reader of a user's table. `reader.py` has the path from a file to typed columns."""
