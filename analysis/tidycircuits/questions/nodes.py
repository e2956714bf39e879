"""Questions on heads and MLPs as the parts of a circuit."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.question import InReport, Part, Question
from tidycircuits_schemas.errors import first_few

_PAIRS_READ = 6


def _read_overlap(rows: pl.DataFrame) -> str:
    if not rows["estimate"].count():
        return f"Not known ({rows['reason'][0]})."
    said = [
        f"Of the {row['n_heads']} heads of ({row['circuit']}), {row['shared']} are among the "
        f"{row['other_n_heads']} of ({row['other']}). Random heads of the same layers would give "
        f"{row['chance']:.1f} (p = {row['p_value']:.2g})."
        for row in rows.filter(against="same layers").to_dicts()
    ]
    return "\n".join(first_few(said, _PAIRS_READ))


QUESTIONS: tuple[Question, ...] = (
    Question(
        "node-ranks",
        tc.rank_nodes,
        "Which heads and MLPs have the largest attribution?",
        needs="scores",
        returns_data=True,
    ),
    Question(
        "circuit-nodes",
        tc.circuit_nodes,
        "Which heads and MLPs does each circuit touch?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "node-overlap",
        tc.node_overlap,
        "Does a list of heads overlap other circuits more than chance?",
        needs="nodes",
        report=InReport(part=Part.STRUCTURE, place=14, read=_read_overlap),
    ),
)
