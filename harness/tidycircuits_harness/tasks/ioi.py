"""Indirect object identification: of two names, the model should say the one not repeated."""

from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.templated import Pair, Picker, Templated, Writer, require_words

_NAMES = """
    Adam Alan Alice Amy Andrew Anna Anne Arthur Barbara Ben Betty Brian Carl Carol Charles Claire
    Daniel David Diana Edward Elizabeth Emily Emma Eric Frank Fred George Hannah Harry Helen Henry
    Jack Jacob James Jane Jason Jennifer Jessica Jim Joe John Joseph Julia Karen Kate Kevin Laura
    Linda Lisa Louis Lucy Luke Margaret Maria Mark Martin Mary Matthew Michael Michelle Nancy Neil
    Oliver Patrick Paul Peter Philip Rachel Rebecca Richard Robert Roger Ruth Ryan Sam Sarah Scott
    Simon Sophie Stephen Steve Susan Thomas Tim Tom Victor Walter William
""".split()  # noqa: SIM905
_PLACES = """
    airport bank beach bridge cabin church club farm gym harbor hotel kitchen lake library market
    museum park river theater university
""".split()  # noqa: SIM905
_THINGS = """
    bag ball blanket book bottle box cake camera card coat coin cup gift hat key letter map note
    pen ticket
""".split()  # noqa: SIM905
_OPENINGS = (
    "When {} and {} arrived at the {}",
    "After {} and {} walked to the {}",
    "While {} and {} were waiting at the {}",
    "Once {} and {} got to the {}",
    "As {} and {} were leaving the {}",
)
_ASIDES = (
    ", which was very quiet that morning",
    ", which was full of people that day",
    ", where it had been raining all week",
    ", where nothing had changed in years",
)
_VERBS = ("gave", "handed", "passed", "offered")


def _writer(encoder: Encoder) -> Writer:
    ids = encoder.words(_NAMES)
    require_words(names := list(ids), "names")

    def write(condition: str, pick: Picker) -> Pair:
        """In the twin the other person gives, so the two answers change places."""
        factors, (receiver, giver) = IOI.conditions[condition], pick.two(names)
        order = (receiver, giver) if factors["order"] == "abba" else (giver, receiver)
        start = pick.one(_OPENINGS).format(*order, pick.one(_PLACES))
        start += pick.one(_ASIDES) if factors["distance"] == "far" else ""
        end = f"{pick.one(_VERBS)} a {pick.one(_THINGS)} to"
        clean, corrupt = (f"{start}, {name} {end}" for name in (giver, receiver))
        return Pair(clean, corrupt, [ids[receiver]], [ids[giver]])

    return write


IOI = Templated(
    {
        "abba": {"order": "abba", "distance": "near"},
        "baba": {"order": "baba", "distance": "near"},
        "abba_far": {"order": "abba", "distance": "far"},
        "baba_far": {"order": "baba", "distance": "far"},
    },
    _writer,
)
