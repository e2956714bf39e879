"""Questions on heads and MLPs as the parts of a circuit."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.claims import by_test, whether
from tidycircuits.questions.question import InReport, Part, Question
from tidycircuits.questions.readings import Finding, known
from tidycircuits_schemas.errors import first_few

_PAIRS_READ = 6


def _read_overlap(rows: pl.DataFrame) -> Finding:
    rows = known(rows).filter(against="same layers")
    pairs = rows.with_columns(name=pl.format("({}) with ({})", "circuit", "other"), estimate=1)
    claim = "they share more heads than random ones of the same layers would"
    finding = whether(by_test(pairs.drop("chance")), claim)
    said = [
        f"Of the {row['n_heads']} heads of ({row['circuit']}), {row['shared']} are among the "
        f"{row['other_n_heads']} of ({row['other']}). Random heads of the same layers would give "
        f"{row['chance']:.1f} (p = {row['p_value']:.2g})."
        for row in rows.to_dicts()
    ]
    return finding._replace(figures="\n".join(first_few(said, _PAIRS_READ)))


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
