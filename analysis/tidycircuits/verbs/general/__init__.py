"""General statistics, which know nothing of circuits."""
