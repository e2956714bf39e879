"""Subject-verb agreement: `is` or `are`, whatever stands between the subject and its verb."""

from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.templated import Pair, Picker, Templated, Writer, require_words
from tidycircuits_schemas.errors import InputError

# Nouns with a regular plural, which are seldom verbs.
_NOUNS = """
    actor agent artist athlete author boy brother buyer candidate captain citizen client colleague
    customer dancer daughter designer detective director doctor driver editor employee engineer
    expert farmer friend girl guest journalist king lawyer leader manager minister musician
    neighbor nurse officer owner painter parent partner passenger patient pilot player poet priest
    prisoner professor reader reporter researcher resident scientist senator singer sister soldier
    student teacher tourist visitor worker writer
""".split()  # noqa: SIM905
_ADJECTIVES = """
    angry brave busy careful clever famous friendly happy honest hungry local lucky nervous new old
    polite proud quiet rich serious shy tall tired young
""".split()  # noqa: SIM905
_OPENINGS = (
    "The",
    "I think the",
    "We know that the",
    "She says that the",
    "It seems that the",
    "Right now the",
)
_PREPOSITIONS = ("near", "behind", "beside", "next to", "in front of")
_VERBS = ("met", "called", "helped", "thanked", "hired", "visited")


def _writer(encoder: Encoder) -> Writer:
    single = encoder.words([*_NOUNS, *(f"{noun}s" for noun in _NOUNS), "is", "are"])
    require_words(nouns := [n for n in _NOUNS if {n, f"{n}s"} <= single.keys()], "nouns")
    if not {"is", "are"} <= single.keys():
        raise InputError("the model's tokenizer does not have ' is' and ' are' as single tokens")

    def write(condition: str, pick: Picker) -> Pair:
        """The twin's subject has the other number."""
        factors, (subject, other) = SVA.conditions[condition], pick.two(nouns)
        plural = pick.one((False, True))
        other += "s" * (plural == (factors["attractor"] == "same"))
        start, between = " ".join([pick.one(_OPENINGS), *pick.two(_ADJECTIVES)]), ""
        if factors["between"] == "phrase":
            between = f" {pick.one(_PREPOSITIONS)} the {other}"
        elif factors["between"] == "clause":
            between = f" that the {other} {pick.one(_VERBS)}"
        clean, corrupt = (f"{start} {subject}{'s' * s}{between}" for s in (plural, not plural))
        right, wrong = ("are", "is") if plural else ("is", "are")
        return Pair(clean, corrupt, [single[right]], [single[wrong]])

    return write


SVA = Templated(
    {
        "adjacent": {"between": "nothing", "attractor": "none"},
        "phrase_same": {"between": "phrase", "attractor": "same"},
        "phrase_opposite": {"between": "phrase", "attractor": "opposite"},
        "clause_same": {"between": "clause", "attractor": "same"},
        "clause_opposite": {"between": "clause", "attractor": "opposite"},
    },
    _writer,
)
