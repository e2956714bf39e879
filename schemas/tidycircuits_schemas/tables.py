"""The tables of a store: columns, types, keys and descriptions."""

from dataclasses import dataclass, replace

import pyarrow as pa

from tidycircuits_schemas.errors import InputError, suggest


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    description: str
    nullable: bool = False
    default: str | None = None  # taken when a flat file lacks the column or leaves a cell empty
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    fold_case: bool = False  # a fixed vocabulary, in which letter case means nothing


@dataclass(frozen=True)
class Table:
    """`unit` is the part of the key whose rows are written, compared and replaced together."""

    name: str
    row: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    unit: tuple[str, ...]
    signature: tuple[str, ...]  # the columns by which a flat file is recognised as this table
    has_user_columns: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(c.name, c.type, c.nullable, {"description": c.description})
            for c in self.columns
        )

    @property
    def flat(self) -> "Table":
        """The form that is imported and exported, with the circuit's columns in place of its id."""
        if "circuit_id" not in self.names:
            return self
        rest = tuple(c for c in self.columns if c.name not in ("circuit_id", *IDENTITY))
        return replace(self, columns=(*_IDENTITY, *rest), key=(*IDENTITY, *self.key[1:]))


TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
IDS = pa.list_(WHOLE)

SPLITS = ("train", "validation", "test")
ABLATIONS = ("resample", "zero", "mean_corrupt", "mean_clean")
GRANULARITIES = ("edge", "source")
METRIC_SOURCES = {  # each metric is the mean of a column of `outcomes`
    "accuracy": "correct",
    "top5_accuracy": "top5",
    "prob": "prob",
    "kl": "kl",
    "logit_diff": "logit_diff",
}


def _optional(name: str, type: pa.DataType, description: str, low: int | None = None) -> Column:
    return Column(name, type, description, nullable=True, low=low)


def _word(
    name: str, description: str, default: str | None, choices: tuple[str, ...] = ()
) -> Column:
    return Column(name, TEXT, description, default=default, choices=choices, fold_case=True)


_ID = Column("circuit_id", TEXT, "A hash of the columns that identify the circuit.")
_IDENTITY = (
    Column("model", TEXT, "The model's label."),
    Column("method", TEXT, "How the circuit was found; `none` for the model.", default="imported"),
    _optional("variant", TEXT, "A name for further settings, such as objective or prompt count."),
    _optional("threshold", REAL, "The method's threshold."),
    _optional("size", WHOLE, "The number of edges asked for, before dead ends are pruned.", 0),
    _optional("selection", TEXT, "The rule by which scored edges were ranked."),
    _word(
        "kind",
        "`discovered`, `full` (the model), `scored` (all edges with scores), or a derived kind "
        "such as `core` or `complement`.",
        "discovered",
    ),
    _optional("condition", TEXT, "The condition that the circuit was found on."),
    _optional("draw", WHOLE, "The draw that the circuit was found on."),
    _optional("seed", WHOLE, "The seed of the edge order."),
    _optional("sharing", WHOLE, "For a core, in how many of a draw's circuits an edge must be.", 1),
    _optional("replicate", WHOLE, "The number of a random sample."),
)
IDENTITY = tuple(column.name for column in _IDENTITY)

_EVALUATION = (
    Column("test_condition", TEXT, "The condition of the test prompts."),
    Column("test_draw", WHOLE, "Their draw; by default the circuit's own."),
    _word("test_split", "Their split.", "test", SPLITS),
    _word("ablation", "What edges outside the circuit carry.", "resample", ABLATIONS),
    _word("granularity", "Whether edges or whole sources are ablated.", "edge", GRANULARITIES),
)
EVALUATION = tuple(column.name for column in _EVALUATION)

_EDGE = (
    _word("src", "`input`, `a{layer}.h{head}` or `m{layer}`.", None),
    _word("dst", "`a{layer}.h{head}`, `m{layer}` or `logits`.", None),
    _word("port", "Which input of a head is fed.", "joint", ("joint", "q", "k", "v")),
)

MODELS = Table(
    "models",
    "model",
    (
        Column("model", TEXT, "The model's label."),
        _optional("revision", TEXT, "The hub commit, or a hash of a local folder's weights."),
        Column("n_layers", WHOLE, "Layers.", low=1, high=256),
        Column("n_heads", WHOLE, "Heads per layer.", low=1, high=256),
        _word("blocks", "Whether an MLP runs beside its heads.", None, ("parallel", "serial")),
        _word("ports", "Whether a head has one input or three.", "joint", ("joint", "split")),
        _optional("n_edges", WHOLE, "Edges in the full graph.", 0),
        _optional("n_parameters", WHOLE, "Parameters, embeddings included.", 0),
    ),
    key=("model",),
    unit=("model",),
    signature=("n_layers", "n_heads"),
)
CONDITIONS = Table(
    "conditions",
    "condition; further columns hold your own factors, as text",
    (
        Column("condition", TEXT, "The condition's label."),
        _optional("rank", WHOLE, "Its place, if conditions are ordered."),
    ),
    key=("condition",),
    unit=("condition",),
    signature=("condition", "rank"),
    has_user_columns=True,
)
PROMPTS = Table(
    "prompts",
    "pair of a clean prompt and its corrupt twin",
    (
        Column("condition", TEXT, "The prompt's condition."),
        Column("draw", WHOLE, "Its draw: an independent sample of prompts."),
        _word("split", "Its split.", None, SPLITS),
        Column("prompt", WHOLE, "Its number, which restarts in each split."),
        Column("clean", IDS, "The token ids fed to the model, BOS included."),
        Column("corrupt", IDS, "The twin's token ids, as many as `clean` has."),
        Column("answer", WHOLE, "The right next token.", low=0),
        _optional("wrong", WHOLE, "The wrong token of the logit difference.", 0),
    ),
    key=("condition", "draw", "split", "prompt"),
    unit=("condition", "draw", "split"),
    signature=("clean", "corrupt"),
)
CIRCUITS = Table(
    "circuits",
    "circuit",
    (
        _ID,
        *_IDENTITY,
        _optional("n_edges", WHOLE, "Edges kept; null if only the circuit's results are known.", 0),
    ),
    key=("circuit_id",),
    unit=(),
    signature=("kind", "n_edges"),
)
EDGES = Table(
    "edges",
    "edge in a circuit",
    (_ID, *_EDGE),
    key=("circuit_id", "src", "dst", "port"),
    unit=("circuit_id",),
    signature=("src", "dst"),
)
SCORES = Table(
    "scores",
    "edge scored by a method, kept or not",
    (
        _ID,
        *_EDGE,
        Column("score", REAL, "The edge's signed score."),
        Column("meaning", TEXT, "What the score measures."),
    ),
    key=EDGES.key,
    unit=EDGES.unit,
    signature=("src", "dst", "score"),
)
OUTCOMES = Table(
    "outcomes",
    "circuit, test prompt and way of evaluating",
    (
        _ID,
        *_EVALUATION,
        Column("prompt", WHOLE, "The prompt's number in `prompts`."),
        Column("correct", FLAG, "Whether the answer is the likeliest token."),
        _optional("top5", FLAG, "Whether it is among the five likeliest."),
        Column("prob", REAL, "Its probability.", nullable=True, low=0, high=1),
        _optional("prediction", WHOLE, "The likeliest token.", 0),
        _optional("kl", REAL, "KL(model ‖ circuit) at the last position, in nats."),
        _optional("logit_diff", REAL, "The answer's logit minus the wrong token's."),
    ),
    key=("circuit_id", *EVALUATION, "prompt"),
    unit=("circuit_id", *EVALUATION),
    signature=("prompt", "correct"),
)
METRICS = Table(
    "metrics",
    "circuit, test set, way of evaluating and metric",
    (
        _ID,
        *_EVALUATION,
        _word("metric", "Which mean over the test prompts.", None, tuple(METRIC_SOURCES)),
        Column("value", REAL, "The mean; accuracies are fractions."),
        _optional("n", WHOLE, "The number of prompts.", 1),
    ),
    key=("circuit_id", *EVALUATION, "metric"),
    unit=("circuit_id", *EVALUATION, "metric"),
    signature=("metric", "value"),
)

TABLES = {
    table.name: table
    for table in (MODELS, CONDITIONS, PROMPTS, CIRCUITS, EDGES, SCORES, OUTCOMES, METRICS)
}


def table_named(name: str) -> Table:
    if name not in TABLES:
        raise InputError(f"there is no table {name!r}; {suggest(name, TABLES)}")
    return TABLES[name]
