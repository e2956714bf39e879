"""The tables that describe a task."""

from tidycircuits_schemas.tables.spec import (
    FLAG,
    IDS,
    REAL,
    SPLITS,
    TEXT,
    WHOLE,
    Column,
    Table,
    optional,
    word,
)

CONDITIONS = Table(
    "conditions",
    "condition; further columns hold your own factors, as text",
    (
        Column("condition", TEXT, "The condition's label."),
        optional("rank", WHOLE, "Its place, if conditions are ordered."),
    ),
    key=("condition",),
    entry=("condition",),
    signature=("condition", "rank"),
    has_user_columns=True,
)
PROMPTS = Table(
    "prompts",
    "pair of a clean prompt and its corrupt twin",
    (
        Column("condition", TEXT, "The prompt's condition."),
        Column("draw", WHOLE, "Its draw: an independent sample of prompts."),
        word("split", "Its split.", None, SPLITS),
        Column("prompt", WHOLE, "Its number, which restarts in each split."),
        Column("clean", IDS, "The token ids fed to the model, BOS included."),
        Column("corrupt", IDS, "The twin's token ids, as many as `clean` has."),
        Column("answer", WHOLE, "The right next token.", low=0),
        optional("wrong", WHOLE, "The wrong token of the logit difference.", 0),
        optional("answers", IDS, "Every right token, if there are several; `answer` is the first."),
        optional("wrongs", IDS, "Every wrong token, if there are several; `wrong` is the first."),
        optional("two_way", FLAG, "True if the right tokens need only beat the wrong ones."),
        optional("unit", TEXT, "Its template or matched set, if prompts are not independent."),
    ),
    key=("condition", "draw", "split", "prompt"),
    entry=("condition", "draw", "split"),
    signature=("clean", "corrupt"),
)
TOKENS = Table(
    "tokens",
    "token whose frequency lies in a band",
    (
        Column("band", TEXT, "The frequency band."),
        Column("rank", WHOLE, "The band's place, from the rarest."),
        Column("token_id", WHOLE, "The token.", low=0),
        Column("text", TEXT, "Its text, if that is printable.", nullable=True, verbatim=True),
        optional("log_frequency", REAL, "log10 of its occurrences per million tokens, if counted."),
        Column(
            "standalone",
            REAL,
            "The share of its occurrences that no letter follows, if counted.",
            nullable=True,
            low=0,
            high=1,
        ),
        Column("pooled", FLAG, "Whether it is in the band's pool, from which prompts are made."),
    ),
    key=("band", "token_id"),
    entry=("band",),
    signature=("band", "token_id"),
)

TABLES = (CONDITIONS, PROMPTS, TOKENS)
