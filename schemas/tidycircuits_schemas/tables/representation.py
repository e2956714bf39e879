"""The tables of activations, attention, lenses and interventions."""

from tidycircuits_schemas.tables.spec import (
    CIRCUIT_ID,
    FLAG,
    IDS,
    REAL,
    SPLITS,
    TEXT,
    VECTOR,
    WHOLE,
    Column,
    Table,
    optional,
    word,
)

SITES = ("embedding", "residual", "attention", "mlp", "mlp_pre")

_MODEL = Column("model", TEXT, "The model's label.")
_CONDITION = Column("condition", TEXT, "The prompt's condition.")
_DRAW = Column("draw", WHOLE, "Its draw.")
_SPLIT = word("split", "Its split.", "test", SPLITS)
_PROMPT = Column("prompt", WHOLE, "Its number in `prompts`.")
_LAYER = Column("layer", WHOLE, "The layer, from 0; the embedding is -1.", low=-1)
_HEAD = Column("head", WHOLE, "The head, from 0.", low=0)
_POSITION = Column("position", WHOLE, "The position: from 0 at the start, or -1 at the answer.")

_SET = ("model", "condition", "draw", "split")
_OF_MODEL = (_MODEL, _CONDITION, _DRAW, _SPLIT, _PROMPT)
_CIRCUIT_SET = ("circuit_id", "test_condition", "test_draw", "test_split")
_OF_CIRCUIT = (
    CIRCUIT_ID,
    Column("test_condition", TEXT, "The prompt's condition."),
    Column("test_draw", WHOLE, "Its draw; by default the circuit's own."),
    word("test_split", "Its split.", "test", SPLITS),
    _PROMPT,
)
_BETWEEN = ("model", "condition", "source_condition", "draw")
_OF_PAIRS = (
    _MODEL,
    Column("condition", TEXT, "The condition of the base prompt, whose run is patched."),
    Column("source_condition", TEXT, "The condition of the prompt that the patch comes from."),
    Column("draw", WHOLE, "The draw of both."),
)
_PATCHED = (
    Column("prompt", WHOLE, "The base prompt's number."),
    Column("source_prompt", WHOLE, "The source prompt's number. Its answer is another."),
    Column("base_correct", FLAG, "Whether the model, unpatched, gets the base prompt right."),
    Column("source_correct", FLAG, "Whether it gets the source prompt right."),
    Column("success", FLAG, "Whether the patched run gives the source's answer."),
    Column("prob", REAL, "The probability of that answer.", low=0, high=1),
    Column("logit_diff", REAL, "The log of that over the probability of the base's answer."),
)


def _weight(name: str, description: str) -> Column:
    return Column(name, REAL, description, low=0)


ACTIVATIONS = Table(
    "activations",
    "circuit (or the full model), prompt, site, layer and position",
    (
        *_OF_CIRCUIT,
        word("site", "Where in the layer the vector is read.", "residual", SITES),
        _LAYER,
        _POSITION,
        optional("token", WHOLE, "The token at that position.", 0),
        optional("answer", WHOLE, "The prompt's answer, by which folds are grouped.", 0),
        Column("vector", VECTOR, "The activation."),
    ),
    key=(*_CIRCUIT_SET, "site", "layer", "position", "prompt"),
    entry=(*_CIRCUIT_SET, "site", "layer", "position"),
    signature=("site", "vector"),
    bulky=True,
)
ATTENTION = Table(
    "attention",
    "prompt and head of the full model, attending from the last position",
    (
        *_OF_MODEL,
        _LAYER,
        _HEAD,
        _weight("bos", "The weight on the first position."),
        _weight("previous", "The weight on the last position but one."),
        _weight("duplicate", "The weight on earlier copies of the last token."),
        _weight("induction", "The weight on the tokens that follow those copies."),
        _weight("entropy", "The entropy of the weights, in bits."),
        optional("weights", VECTOR, "The weight on each position."),
    ),
    key=(*_SET, "layer", "head", "prompt"),
    entry=_SET,
    signature=("head", "bos", "previous"),
    bulky=True,
)
LENS = Table(
    "lens",
    "circuit (or the full model), prompt, lens and layer",
    (
        *_OF_CIRCUIT,
        word("lens", "How the stream after the layer is decoded.", "logit", ("logit", "tuned")),
        _LAYER,
        Column("correct", FLAG, "Whether the decoded prediction is right."),
        Column("prob", REAL, "The answer's probability.", low=0, high=1),
        optional("kl", REAL, "KL(last layer ‖ this layer), in nats."),
    ),
    key=(*_CIRCUIT_SET, "lens", "layer", "prompt"),
    entry=(*_CIRCUIT_SET, "lens"),
    signature=("lens", "layer", "prompt", "prob"),
)
ATTRIBUTION = Table(
    "attribution",
    "prompt and writer to the full model's stream at the last position",
    (
        *_OF_MODEL,
        _LAYER,
        word("component", "What writes.", None, ("embedding", "attention", "mlp")),
        optional("head", WHOLE, "The head; null for the attention's bias, and for the others.", 0),
        Column("logit", REAL, "What it adds to the answer's logit, at the final norm's scale."),
        optional("logit_diff", REAL, "What it adds to the logit difference."),
    ),
    key=(*_SET, "layer", "component", "head", "prompt"),
    entry=_SET,
    signature=("component", "logit"),
)
COPYING = Table(
    "copying",
    "head and answer token whose embedding is sent through its values to the logits",
    (
        _MODEL,
        _LAYER,
        _HEAD,
        Column("token", WHOLE, "The token.", low=0),
        Column("logit", REAL, "What the head adds to that token's logit."),
        Column("mean_logit", REAL, "What it adds on average to all the answer tokens' logits."),
        Column("percentile", REAL, "The share of the others to which it adds less.", low=0, high=1),
    ),
    key=("model", "layer", "head", "token"),
    entry=("model",),
    signature=("head", "percentile"),
)
INTERCHANGE = Table(
    "interchange",
    "pair of test prompts, and the place where the source's value overwrites the base's",
    (
        *_OF_PAIRS,
        word("site", "What is overwritten.", "residual", ("residual", "attention", "mlp", "head")),
        _LAYER,
        optional("head", WHOLE, "For the site `head`, which one.", 0),
        _POSITION,
        *_PATCHED,
    ),
    key=(*_BETWEEN, "site", "layer", "head", "position", "prompt"),
    entry=_BETWEEN,
    signature=("source_prompt", "site", "success"),
)
DAS_BASES = Table(
    "das_bases",
    "direction of an orthonormal frame that DAS learned in the residual stream",
    (
        *_OF_PAIRS,
        _LAYER,
        _POSITION,
        Column("direction", WHOLE, "Its place in the frame, from 0.", low=0),
        Column("kept", FLAG, "Whether it is inside the boundary, and so spans the subspace."),
        Column("vector", VECTOR, "The direction."),
    ),
    key=(*_BETWEEN, "layer", "position", "direction"),
    entry=(*_BETWEEN, "layer", "position"),
    signature=("direction", "kept", "vector"),
    bulky=True,
)
DAS = Table(
    "das",
    "pair of prompts, and the subspace of the residual stream that is patched",
    (
        *_OF_PAIRS,
        _LAYER,
        _POSITION,
        word("split", "The pair's split; the subspace was learned on `train`.", "test", SPLITS),
        word("subspace", "Which subspace.", None, ("learned", "random", "whole", "none")),
        Column("sample", WHOLE, "The number of a random subspace, and 0 for the others.", low=0),
        Column("rank", WHOLE, "Its dimension.", low=0),
        *_PATCHED,
    ),
    key=(*DAS_BASES.entry, "split", "subspace", "sample", "prompt"),
    entry=DAS_BASES.entry,
    signature=("source_prompt", "subspace", "success"),
)
LESIONS = Table(
    "lesions",
    "test prompt, and the kind of component that is mean-ablated in the study's chosen layers",
    (
        _MODEL,
        _CONDITION,
        _DRAW,
        _PROMPT,
        word("lesion", "What is ablated.", None, ("none", "attention", "mlp")),
        Column("correct", FLAG, "Whether the prediction is right."),
        Column("prob", REAL, "The answer's probability.", low=0, high=1),
    ),
    key=("model", "draw", "condition", "lesion", "prompt"),
    entry=("model", "draw"),
    signature=("lesion", "prompt", "correct"),
)
WEIGHTS = Table(
    "weights",
    "tensor that a study trained",
    (
        _MODEL,
        word("part", "The model itself, or its tuned lens.", None, ("model", "tuned_lens")),
        Column("name", TEXT, "The tensor's name."),
        Column("shape", IDS, "Its shape."),
        Column("values", VECTOR, "Its values, row after row."),
    ),
    key=("model", "part", "name"),
    entry=("model", "part"),
    signature=("shape", "values"),
    bulky=True,
)

TABLES = (
    ACTIVATIONS,
    ATTENTION,
    LENS,
    ATTRIBUTION,
    COPYING,
    INTERCHANGE,
    DAS_BASES,
    DAS,
    LESIONS,
    WEIGHTS,
)
