"""What `tidycircuits` exports from this package."""

from tidycircuits.tokens.profile import token_profile

__all__ = ["token_profile"]
