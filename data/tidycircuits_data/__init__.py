"""Built-in study files, and example stores that the harness made from them."""

from pathlib import Path

__all__ = ["examples", "studies"]

_HERE = Path(__file__).parent


def studies() -> dict[str, Path]:
    """The built-in study files, by name."""
    return {path.stem: path for path in sorted((_HERE / "studies").glob("*.toml"))}


def examples() -> dict[str, Path]:
    """The folders of the example stores, by name."""
    return {
        path.parent.name: path.parent for path in sorted(_HERE.glob("stores/*/tidycircuits.json"))
    }
