"""What `tidycircuits` exports from this package."""

__all__: list[str] = []
