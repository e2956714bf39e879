"""What a model represents, and what intervening on it does."""
