"""What the harness and the analysis share: the tables, the store on disk and the graph.

Nothing is imported here, so that the graph loads with NumPy alone.
"""

__all__: list[str] = []
