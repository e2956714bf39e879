"""Built-in study files."""

from pathlib import Path

__all__ = ["studies"]


def studies() -> dict[str, Path]:
    """The built-in study files, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parent / "studies").glob("*.toml"))}
