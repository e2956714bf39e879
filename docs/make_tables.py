"""Writes tables.md from the schemas."""

from pathlib import Path

from tidycircuits_schemas.tables import FLAG, IDS, REAL, TABLES, TEXT, WHOLE
from tidycircuits_schemas.tables.representation import VECTOR

TYPES = {
    TEXT: "text",
    WHOLE: "integer",
    REAL: "number",
    FLAG: "boolean",
    IDS: "list of integers",
    VECTOR: "list of numbers",
}
INTRODUCTION = """# Tables

Generated from the schemas by `make_tables.py`. Key columns are in bold. No table holds NaN. In the
flat form, the columns of `circuits` from `model` to `replicate` stand in place of `circuit_id`.
A flat file may leave out a column that has a default.
"""


def reference():
    lines = [INTRODUCTION]
    for table in TABLES.values():
        lines += [f"## {table.name}\n\nOne row per {table.row}.\n"]
        lines += ["| Column | Type | Default | Meaning |\n|---|---|---|---|"]
        for c in table.columns:
            name = f"**`{c.name}`**" if c.name in table.key else f"`{c.name}`"
            default = f"`{c.default}`" if c.default else "null" * c.nullable
            choices = f" One of `{'`, `'.join(c.choices)}`." * bool(c.choices)
            lines += [f"| {name} | {TYPES[c.type]} | {default} | {c.description}{choices} |"]
        lines += [""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("tables.md").write_text(reference(), encoding="utf-8")
