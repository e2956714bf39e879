"""Writing tables, circuits and stores for use elsewhere."""
