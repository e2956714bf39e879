"""The flags of `analyze` for representations."""

from argparse import ArgumentParser


def analyze_flags(sub: ArgumentParser) -> None:
    """Declare the flags."""
