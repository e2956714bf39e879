"""The HTML report: the only place where figures are drawn."""
