"""The positive control: a small model with two mechanisms, trained from a seed."""
