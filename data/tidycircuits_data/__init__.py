"""Built-in study files, and example stores that the harness made from them."""

from pathlib import Path

__all__ = ["demo_prompts", "examples", "studies"]

_HERE = Path(__file__).parent


def studies() -> dict[str, Path]:
    """The built-in study files, by name."""
    return {path.stem: path for path in sorted((_HERE / "studies").glob("*.toml"))}


def demo_prompts() -> Path:
    """The file that the demo compares, which `data/make_demo.py` writes."""
    return _HERE / "demo.csv"


def examples() -> dict[str, Path]:
    """The folders of the example stores, by name."""
    return {
        path.parent.name: path.parent for path in sorted(_HERE.glob("stores/*/tidycircuits.json"))
    }
