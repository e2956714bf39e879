"""The tables of causal abstractions and their nulls. None holds a code length or a verdict."""

from dataclasses import replace

from tidycircuits_schemas.kinds.abstractions import (
    NULL_FAMILIES,
    OF_CLOSED_SET,
    OF_NEW_UNITS,
    SCORED_SPLITS,
)
from tidycircuits_schemas.tables.spec import (
    FLAG,
    IDS,
    REAL,
    TEXT,
    VECTOR,
    WHOLE,
    Column,
    Table,
    optional,
    word,
)


def _count(name: str, description: str, low: int = 0) -> Column:
    return Column(name, WHOLE, description, low=low)


def _table(
    name: str, row: str, *columns: Column, key: str = "", entry: str = "", bulky: bool = False
) -> Table:
    """A table of runs. `key` and `entry` name their columns after `run_id`, with spaces between."""
    run = Column("run_id", TEXT, "The run: one model, task and design.")
    return Table(
        name,
        row,
        (run, *columns),
        key=(run.name, *key.split()),
        entry=(run.name, *entry.split()),
        signature=tuple(column.name for column in (run, *columns) if not column.nullable),
        bulky=bulky,
    )


_RECORD = Column("record_id", TEXT, "A hash of the cell and its sites, after any other arm's name.")
_VARIABLE = Column("variable", TEXT, "A variable of the high-level model.")
_INPUT = _count("input_id", "The prompt's number in the run.")
_TUPLE = _count("tuple_id", "The tuple's number in the run.")
_MODEL = Column("model_id", TEXT, "The network: the model itself, or a null's copy.")
_PAIRING = word("pairing", "`shuffled` permutes train and val sources.", None, ("real", "shuffled"))
_COMBINATION = _count("combination", "The variables' values as digits, the first one leading.")
_Y = _count("y", "The answer's place in `answers` of `mdl_runs`; `n_names` for any other token.")

MDL_RUNS = _table(
    "mdl_runs",
    "run of an MDL criterion",
    Column("setting", TEXT, "A built-in setting such as `planted`, or the name of your task."),
    word("design", "The criterion that it was measured for.", None, tuple(NULL_FAMILIES)),
    Column("model", TEXT, "The model's label."),
    Column("answers", TEXT, "The hypotheses' answers, separated by spaces."),
    _count("n_names", "How many they are.", 2),
    _count("n_outputs", "K: the answers, and one more if the model can give another token.", 2),
    _count("n_sites", "U: the pairs of layer and token that a search may choose.", 1),
    _count("width", "d: the length of a residual vector.", 1),
    optional("hypotheses", TEXT, "The searched grid's hypotheses, separated by spaces."),
    optional("maps", TEXT, "Its maps, likewise. Null if only a declared candidate is judged."),
    optional("budgets", TEXT, "Its sites per variable, likewise."),
    optional("declared", TEXT, "The hypothesis, map and budget of a declared candidate, likewise."),
    optional("null_families", TEXT, "The null families, likewise."),
    optional("model_seed", WHOLE, "The seed of a network that the harness built.", 0),
    optional("untrained_seed", WHOLE, "The seed of its copy for `untrained_model`.", 0),
    _count("seed", "The seed of splits, readouts and nulls, and by default of the bootstrap."),
    optional(
        "covers",
        TEXT,
        f"What a `calibrated` claim is about: `{OF_NEW_UNITS}` or a `{OF_CLOSED_SET}`.",
    ),
    optional("subspace", WHOLE, "The dimension of each site, if sites are learnt subspaces.", 1),
)
MDL_VARIABLES = _table(
    "mdl_variables",
    "value of a variable",
    _VARIABLE,
    _count("z", "The value's number."),
    Column("label", TEXT, "The value as text."),
    _count("stride", "What `z` is multiplied by in a `combination`.", 1),
    key="variable z",
)
MDL_HYPOTHESES = _table(
    "mdl_hypotheses",
    "high-level model and combination of values",
    Column("hypothesis", TEXT, "The high-level model."),
    _COMBINATION,
    _Y,
    key="hypothesis combination",
)
MDL_INPUTS = _table(
    "mdl_inputs",
    "prompt of a run",
    _INPUT,
    word("family", "Its template family.", None, ("canonical", "shift")),
    Column("prompt", TEXT, "Its text.", verbatim=True),
    _COMBINATION,
    optional("n1", WHOLE, "In IOI, the first name's number.", 0),
    optional("n2", WHOLE, "In IOI, the second name's number.", 0),
    optional("r", WHOLE, "In IOI, which of them is repeated: 1 or 2.", 1),
    optional("readout_split", TEXT, "Under `calibrated`: `train`, `val`, `test` or `shift`."),
    optional("unit", WHOLE, "Under `calibrated`, the number of its unit.", 0),
    key="input_id",
)
MDL_TUPLES = _table(
    "mdl_tuples",
    "interchange intervention",
    _PAIRING,
    _TUPLE,
    Column("group_id", TEXT, "What the bootstrap resamples."),
    word("split", "Its split.", None, ("train", *SCORED_SPLITS)),
    replace(_VARIABLE, description="The variable that is swapped."),
    _count("base_input_id", "The prompt that is run."),
    _count("source_input_id", "The prompt whose vectors are patched in."),
    key="pairing tuple_id",
)
MDL_CELLS = _table(
    "mdl_cells",
    "cell of the grid, in one arm and replicate",
    Column("arm", TEXT, "`candidate`, `declared`, or a null family."),
    Column("part", TEXT, "The share of the arm that one job measures."),
    _count("replicate", "The null's number under `calibrated`; otherwise 0."),
    optional(
        "hypothesis", TEXT, "The high-level model; null for a null that had no claim to test."
    ),
    optional("hyper", TEXT, "The map's label, such as `rank=4`."),
    optional("budget", WHOLE, "Sites per variable.", 1),
    optional("map_family", TEXT, "The map's family."),
    word(
        "status",
        "Whether the cell has a record.",
        None,
        ("recorded", "unevaluable_due_to_disjointness", "not_run"),
    ),
    replace(_RECORD, nullable=True),
    replace(_MODEL, nullable=True),
    _PAIRING,
    optional("answer_permutation", IDS, "For `permuted_answer`, what each answer must become."),
    optional("n_proposals", WHOLE, "Under `locked`, the combinations of groups proposed.", 0),
    optional("n_disjoint", WHOLE, "Those whose groups do not overlap.", 0),
    key="arm part replicate hypothesis hyper budget",
    entry="arm part",
)
MDL_SITES = _table(
    "mdl_sites",
    "site of a record",
    _RECORD,
    _VARIABLE,
    _count("layer", "0 is the embedding, and l the output of block l."),
    _count("token", "The position, from 0."),
    optional("is_output", FLAG, "Under `calibrated`, whether it is the last layer's last token."),
    optional("basis", VECTOR, "Of a candidate's subspace: its orthonormal vectors, end to end."),
    key="record_id variable layer token",
    entry="record_id",
)
MDL_READOUTS = _table(
    "mdl_readouts",
    "readout of a record",
    _RECORD,
    _VARIABLE,
    _count("in_dim", "The numbers that it reads.", 1),
    _count("n_classes", "The values that it tells apart.", 2),
    optional("nnz", WHOLE, "For a sparse map, its weights above 1e-8 in size.", 0),
    Column("val_nll", REAL, "Its mean cross-entropy on validation, in nats."),
    key="record_id variable",
    entry="record_id",
)
MDL_STATES = _table(
    "mdl_states",
    "readout and prompt",
    _RECORD,
    _VARIABLE,
    _INPUT,
    _count("z", "The value that is read."),
    optional("z_embedding", WHOLE, "For a claim, that read from the same tokens' embeddings.", 0),
    key="record_id variable input_id",
    entry="record_id",
    bulky=True,
)
MDL_OUTCOMES = _table(
    "mdl_outcomes",
    "record and val, test or shift tuple",
    _RECORD,
    _TUPLE,
    _Y,
    optional(
        "y_embedding", WHOLE, "For a claim, that when those tokens' embeddings are swapped.", 0
    ),
    key="record_id tuple_id",
    entry="record_id",
    bulky=True,
)
MDL_CLEAN = _table(
    "mdl_clean",
    "network and prompt, unpatched",
    _MODEL,
    _INPUT,
    _Y,
    key="model_id input_id",
    entry="model_id",
)

TABLES = (
    MDL_RUNS,
    MDL_VARIABLES,
    MDL_HYPOTHESES,
    MDL_INPUTS,
    MDL_TUPLES,
    MDL_CELLS,
    MDL_SITES,
    MDL_READOUTS,
    MDL_STATES,
    MDL_OUTCOMES,
    MDL_CLEAN,
)

# Not tables of the store: code lengths that were computed elsewhere, for the frontier verbs.
_ANY_RUN = optional("run_id", TEXT, "Records of different runs are never compared.")
RECORDS = Table(
    "records",
    "candidate or null",
    (
        _ANY_RUN,
        Column("record_id", TEXT, "Its name."),
        Column("arm", TEXT, "`candidate`, `declared`, or the name of a null family."),
        Column("l_struct", REAL, "Its structural bits.", low=0),
        Column("l_res_test", REAL, "Its residual bits on the test split.", low=0),
        Column("l_res_shift", REAL, "Its residual bits on the shift split.", low=0),
        _count("n_test", "The test tuples.", 1),
    ),
    key=("run_id", "record_id"),
    entry=(),
    signature=("l_struct",),
)
GROUP_BITS = Table(
    "group_bits",
    "record and test group",
    (
        _ANY_RUN,
        Column("record_id", TEXT, "The record."),
        Column("group_id", TEXT, "What the bootstrap resamples."),
        Column("bits", REAL, "The record's residual bits on the group.", low=0),
    ),
    key=("run_id", "record_id", "group_id"),
    entry=(),
    signature=("bits",),
)
