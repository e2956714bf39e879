"""Writes tables.md from the schemas, and the tables of verbs.md from the questions."""

import re
from pathlib import Path

from tidycircuits.questions.catalogue import KINDS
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
# In verbs.md, a table stands between two such comments. The first names its kinds of question.
MARKED = re.compile(r"(<!-- make_tables.py: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def reference():
    lines = [INTRODUCTION]
    for table in TABLES.values():
        lines.append(f"## {table.name}\n\nOne row per {table.row}.\n")
        lines.append("| Column | Type | Default | Meaning |\n|---|---|---|---|")
        lines += [column_row(table, column) for column in table.columns]
        lines.append("")
    return "\n".join(lines)


def column_row(table, column):
    name = f"**`{column.name}`**" if column.name in table.key else f"`{column.name}`"
    default = ""
    if column.default:
        default = f"`{column.default}`"
    elif column.nullable:
        default = "null"
    meaning = column.description
    if column.choices:
        meaning += f" One of `{'`, `'.join(column.choices)}`."
    return f"| {name} | {TYPES[column.type]} | {default} | {meaning} |"


def with_questions(page):
    """The page with each of its marked tables made anew."""

    def remade(marked):
        start, kinds, end = marked.groups()
        rows = [question_row(question) for kind in kinds.split() for question in KINDS[kind]]
        header = ["| `analyze` | Verb | Question | Plot |", "|---|---|---|---|"]
        return "\n".join([start, *header, *rows, "", end])

    return MARKED.sub(remade, page)


def question_row(question):
    name = f"`{question.name}`*" if question.returns_data else f"`{question.name}`"
    plot = f"`{question.plot.function}`" if question.plot else ""
    if question.plot and question.plot.table:
        plot += f" of the {question.plot.table}"
    return f"| {name} | `{question.verb.__name__}` | {question.asks} | {plot} |"


if __name__ == "__main__":
    Path(__file__).with_name("tables.md").write_text(reference(), encoding="utf-8")
    verbs = Path(__file__).with_name("verbs.md")
    verbs.write_text(with_questions(verbs.read_text("utf-8")), encoding="utf-8")
