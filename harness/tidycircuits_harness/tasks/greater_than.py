"""Greater-than: after a start year and the century of an end year, a later year should follow."""

from collections.abc import Sequence

from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.templated import Pair, Picker, Templated, Writer, require_words

_EVENTS = """
    alliance blockade campaign conflict construction crisis dispute drought dynasty embargo
    epidemic exile expedition famine feud friendship inquiry journey marriage migration mission
    occupation partnership rebellion reform reign revival revolt rivalry siege survey trial truce
    voyage war
""".split()  # noqa: SIM905
_ADJECTIVES = """
    Danish Dutch English French German Irish Italian Persian Polish Russian Scottish Spanish
    Swedish Turkish famous first great last second third
""".split()  # noqa: SIM905
_PHRASINGS = {
    "from_to": "The {event} went on from the year {year} to the year {century}",
    "began_ended": "The {event} began in {year} and ended in {century}",
    "between": "The {event} took place between {year} and {century}",
}
_CENTURIES = range(11, 18)


def year_answers(encoder: Encoder, century: int, start: int) -> tuple[list[int], list[int]]:
    """The tokens that begin a later year of the century, and those that begin one no later.

    Where each digit is a token, these are decades, and the start year's own is in neither list.
    """
    tokens = [encoder.answer(f" {century}", f"{year:02}")[0] for year in range(100)]
    later, earlier = dict.fromkeys(tokens[start + 1 :]), dict.fromkeys(tokens[: start + 1])
    return [t for t in later if t not in earlier], [t for t in earlier if t not in later]


def _splits_after_century(encoder: Encoder, century: int, years: Sequence[int]) -> list[int]:
    """The years whose tokens are the century's and then their own, unlike a common ` 1600`."""
    head, *whole = encoder.plain([f"in {century}", *(f"in {century}{year:02}" for year in years)])
    return [
        year
        for year, ids in zip(years, whole, strict=True)
        if ids == head + encoder.answer(f" {century}", f"{year:02}")
    ]


def _writer(encoder: Encoder) -> Writer:
    starts = []
    for century in _CENTURIES:
        # The twin's year is the earliest that the tokenizer splits, nearly always 01.
        years = _splits_after_century(encoder, century, range(1, 99))
        lengths = {year: len(encoder.answer(f" {century}", f"{year:02}")) for year in years}
        for year in years[1:]:
            right, wrong = year_answers(encoder, century, year)
            if right and wrong and lengths[year] == lengths[years[0]]:
                starts.append((century, year, years[0], right, wrong))
    require_words(starts, "years")

    def write(condition: str, pick: Picker) -> Pair:
        century, year, earliest, right, wrong = pick.one(starts)
        event = f"{pick.one(_ADJECTIVES)} {pick.one(_EVENTS)}"
        clean, corrupt = (
            _PHRASINGS[condition].format(event=event, year=f"{century}{y:02}", century=century)
            for y in (year, earliest)
        )
        return Pair(clean, corrupt, right, wrong)

    return write


GREATER_THAN = Templated({name: {} for name in _PHRASINGS}, _writer)
