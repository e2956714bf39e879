"""The tables of models, circuits and their evaluations."""

from collections.abc import Iterator
from dataclasses import replace

from tidycircuits_schemas.graph import BLOCKS
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, METRIC_SOURCES, Metric
from tidycircuits_schemas.tables.spec import (
    CIRCUIT_ID,
    FLAG,
    IDENTITY_COLUMNS,
    REAL,
    SPLITS,
    TEXT,
    WHOLE,
    Column,
    Table,
    optional,
    word,
)

ABLATIONS = ("resample", "zero", "mean_corrupt", "mean_clean")
GRANULARITIES = ("edge", "source")

_EVALUATION = (
    Column("test_condition", TEXT, "The condition of the test prompts."),
    Column("test_draw", WHOLE, "Their draw; by default the circuit's own."),
    word("test_split", "Their split.", "test", SPLITS),
    word("ablation", "What edges outside the circuit carry.", "resample", ABLATIONS),
    word("granularity", "Whether edges or whole sources are ablated.", "edge", GRANULARITIES),
)
EVALUATION = tuple(column.name for column in _EVALUATION)

EDGE_COLUMNS = (
    word("src", "`input`, `a{layer}.h{head}` or `m{layer}`.", None),
    word("dst", "`a{layer}.h{head}`, `m{layer}` or `logits`.", None),
    word("port", "Which input of a head is fed.", "joint", ("joint", "q", "k", "v")),
)


def _column_of(metric: Metric, name: str) -> Column:
    if metric.is_flag:
        return Column(name, FLAG, metric.description, nullable=not metric.required)
    column = Column(name, REAL, metric.description, nullable=not metric.required)
    # One that is bounded on one side only, as KL is, can cross that bound by rounding.
    return replace(column, low=metric.low, high=metric.high) if metric.is_bounded else column


def _outcome_columns() -> Iterator[Column]:
    """A column for each stored metric, and the prediction beside the answer's probability."""
    for metric, name in METRIC_SOURCES.items():
        yield _column_of(METRIC_NAMED[metric], name)
        if name == "prob":
            yield optional("prediction", WHOLE, "The likeliest token.", 0)


MODELS = Table(
    "models",
    "model",
    (
        Column("model", TEXT, "The model's label."),
        optional("revision", TEXT, "The hub commit, or a hash of a local folder's weights."),
        Column("n_layers", WHOLE, "Layers.", low=1, high=256),
        Column("n_heads", WHOLE, "Heads per layer.", low=1, high=256),
        word(
            "blocks",
            "Whether an MLP runs beside its heads, after them or not at all.",
            None,
            BLOCKS,
        ),
        word("ports", "Whether a head has one input or three.", "joint", ("joint", "split")),
        optional("n_edges", WHOLE, "Edges in the full graph.", 0),
        optional("n_parameters", WHOLE, "Parameters, embeddings included.", 0),
    ),
    key=("model",),
    entry=("model",),
    signature=("n_layers", "n_heads"),
)
CIRCUITS = Table(
    "circuits",
    "circuit",
    (
        CIRCUIT_ID,
        *IDENTITY_COLUMNS,
        optional("n_edges", WHOLE, "Edges kept; null if only the circuit's results are known.", 0),
    ),
    key=("circuit_id",),
    entry=(),
    signature=("kind", "n_edges"),
)
EDGES = Table(
    "edges",
    "edge in a circuit",
    (CIRCUIT_ID, *EDGE_COLUMNS),
    key=("circuit_id", "src", "dst", "port"),
    entry=("circuit_id",),
    signature=("src", "dst"),
)
SCORES = Table(
    "scores",
    "edge scored by a method, kept or not",
    (
        CIRCUIT_ID,
        *EDGE_COLUMNS,
        Column("score", REAL, "The edge's signed score."),
        Column("meaning", TEXT, "What the score measures."),
    ),
    key=EDGES.key,
    entry=EDGES.entry,
    signature=("src", "dst", "score"),
)
NODES = Table(
    "nodes",
    "head or MLP in a circuit of nodes, which keeps every edge out of it and out of `input`",
    (
        CIRCUIT_ID,
        word("node", "`a{layer}.h{head}` or `m{layer}`.", None),
        optional("score", REAL, "The node's signed score. The kind `scored` lists all nodes."),
    ),
    key=("circuit_id", "node"),
    entry=("circuit_id",),
    signature=("node",),
)
OUTCOMES = Table(
    "outcomes",
    "circuit, test prompt and way of evaluating",
    (
        CIRCUIT_ID,
        *_EVALUATION,
        Column("prompt", WHOLE, "The prompt's number in `prompts`."),
        *_outcome_columns(),
        Column(
            "chance",
            REAL,
            "The accuracy of guessing, if it is not 0.",
            nullable=True,
            low=0,
            high=1,
        ),
    ),
    key=("circuit_id", *EVALUATION, "prompt"),
    entry=("circuit_id", *EVALUATION),
    signature=("prompt", "correct"),
)
METRICS = Table(
    "metrics",
    "circuit, test set, way of evaluating and metric",
    (
        CIRCUIT_ID,
        *_EVALUATION,
        word("metric", "Which mean over the test prompts.", None, tuple(METRIC_SOURCES)),
        Column("value", REAL, "The mean; accuracies are fractions."),
        optional("n", WHOLE, "The number of prompts.", 1),
        optional("chance", REAL, "The score of guessing, if it is not the metric's usual one."),
    ),
    key=("circuit_id", *EVALUATION, "metric"),
    entry=("circuit_id", *EVALUATION, "metric"),
    signature=("metric", "value"),
)

TABLES = (MODELS, CIRCUITS, EDGES, SCORES, NODES, OUTCOMES, METRICS)
