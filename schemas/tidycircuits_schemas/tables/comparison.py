"""The tables from which conditions are compared within one data set."""

from tidycircuits_schemas.tables.circuits import EDGE_COLUMNS
from tidycircuits_schemas.tables.spec import (
    CIRCUIT_ID,
    REAL,
    TEXT,
    VECTOR,
    WHOLE,
    Column,
    Table,
    optional,
    word,
)

PROMPT_EDGES = Table(
    "prompt_edges",
    "edge whose score is kept for each prompt",
    (
        CIRCUIT_ID,
        Column("position", WHOLE, "Its place in each `vector` of `prompt_scores`, from 0.", low=0),
        *EDGE_COLUMNS,
    ),
    key=("circuit_id", "position"),
    entry=("circuit_id",),
    signature=("position", "src", "dst"),
)
PROMPT_SCORES = Table(
    "prompt_scores",
    "discovery prompt of a method that scores edges",
    (
        CIRCUIT_ID,
        Column("prompt", WHOLE, "The prompt's number in the train split."),
        Column("unit", TEXT, "Its template or matched set, or else a hash of its twins."),
        Column("total", REAL, "The sum of its scores' magnitudes, over all edges.", low=0),
        Column("vector", VECTOR, "Its scores of the edges in `prompt_edges`."),
    ),
    key=("circuit_id", "prompt"),
    entry=("circuit_id",),
    signature=("total", "vector"),
    bulky=True,
)
CHOICES = Table(
    "choices",
    "size that a study with folds chose, and at which analyses look by default",
    (
        Column("model", TEXT, "The model's label."),
        Column("method", TEXT, "The discovery method."),
        optional("variant", TEXT, "Its variant."),
        Column("metric", TEXT, "The metric whose faithfulness was judged."),
        Column("at_least", REAL, "The faithfulness that every condition had to reach."),
        Column("size", WHOLE, "The smallest size at which they all did.", low=1),
    ),
    key=("model", "method", "variant", "metric", "at_least"),
    entry=("model", "method", "variant", "metric", "at_least"),
    signature=("at_least", "size"),
)
SWAPS = Table(
    "swaps",
    "circuit that takes some edges from another condition's, and validation set",
    (
        CIRCUIT_ID,
        Column("other_condition", TEXT, "The condition with whose circuit it swaps edges."),
        Column("test_condition", TEXT, "The condition of the prompts: either of the two."),
        word("swapped", "Which edges are swapped.", None, ("none", "named", "random")),
        Column("sample", WHOLE, "The number of a random sample, and 0 for the others.", low=0),
        Column("n_swapped", WHOLE, "The edges that the circuit gains or loses.", low=0),
        Column("n_differing", WHOLE, "The edges that only one of the two circuits has.", low=0),
        Column("metric", TEXT, "That of the next three columns, which are means over prompts."),
        Column("value", REAL, "The circuit's result."),
        Column("model_value", REAL, "The model's."),
        Column("empty_value", REAL, "The empty circuit's."),
    ),
    key=("circuit_id", "other_condition", "test_condition", "swapped", "sample"),
    entry=("circuit_id", "other_condition"),
    signature=("swapped", "n_swapped"),
)

TABLES = (PROMPT_EDGES, PROMPT_SCORES, CHOICES, SWAPS)
