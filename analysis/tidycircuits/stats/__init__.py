"""Arrays in, numbers out. Nothing here knows a column name."""
