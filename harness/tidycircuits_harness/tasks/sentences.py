"""The built-in tasks that are made of sentences, each a function that fills in templates.

Prompts are hashed into job ids, so neither a word list nor the order of the picks may change.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.rows import (
    TaskRows,
    answer_columns,
    chosen,
    random_stream,
    sets_to_generate,
)
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import PROMPTS

T = TypeVar("T")

# A sentence belongs to one split, in every condition and draw, by the bucket of its hash.
_N_BUCKETS = 20
_BUCKETS = {"train": range(14), "validation": range(14, 17), "test": range(17, 20)}
_MAX_MISSES = 2000
_FEWEST_WORDS = 10


class SentencePair(NamedTuple):
    clean: str
    corrupt: str
    right: Sequence[int]
    wrong: Sequence[int]


class Picker:
    def __init__(self, random: np.random.RandomState) -> None:
        self._random = random

    def one(self, options: Sequence[T]) -> T:
        return options[int(self._random.random_sample() * len(options))]

    def two(self, options: Sequence[T]) -> tuple[T, T]:
        """Two that differ."""
        first = self.one(options)
        second = self.one(options)
        while second == first:
            second = self.one(options)
        return first, second


Writer = Callable[[str, Picker], SentencePair]  # makes a pair of the named condition


@dataclass(frozen=True)
class SentenceTask:
    writer_for: Callable[[Encoder], Writer]  # fits the word lists to a tokenizer
    conditions: dict[str, dict[str, str]]  # each with its factors

    def __call__(self, task: TaskSection, folder: Path, encoder: Encoder) -> TaskRows:
        conditions = chosen("condition", task.conditions, list(self.conditions))
        write = self.writer_for(encoder)
        rows = []
        for key, n in sets_to_generate(task, conditions):
            pairs = sample_pairs(write, n, **key, seed=task.seed)
            cleans = encoder.prompts([pair.clean for pair in pairs])
            corrupts = encoder.prompts([pair.corrupt for pair in pairs])
            for i, (pair, clean, corrupt) in enumerate(zip(pairs, cleans, corrupts, strict=True)):
                if len(clean) != len(corrupt):
                    raise InputError(
                        f"the task {task.builtin} does not suit this tokenizer, which gives twins "
                        f"of unequal length: {encoder.show(clean)} and {encoder.show(corrupt)}"
                    )
                row = {"prompt": i, "clean": clean, "corrupt": corrupt, "two_way": True}
                rows.append(key | row | answer_columns(pair.right, pair.wrong))
        table = pa.Table.from_pylist(rows, PROMPTS.schema)
        return TaskRows(table, {"bos": task.bos}, factors=self.conditions)


def sample_pairs(
    write: Writer, n: int, *, condition: str, draw: int, split: str, seed: int
) -> list[SentencePair]:
    """Distinct pairs from the set's own random stream, so that no other set can change them.

    A pair and its mirror image, whose clean prompt is its corrupt one, share a split.
    """
    pick = Picker(random_stream(seed, condition, draw, split))
    pairs: dict[str, SentencePair] = {}
    misses = 0
    while len(pairs) < n:
        pair = write(condition, pick)
        bucket = zlib.crc32(min(pair.clean, pair.corrupt).encode()) % _N_BUCKETS
        if bucket in _BUCKETS[split] and pair.clean not in pairs:
            pairs[pair.clean] = pair
            misses = 0
        else:
            misses += 1
        if misses > _MAX_MISSES:
            raise InputError(
                f"splits.{split} is {n}, but the templates of {condition} give only about "
                f"{len(pairs)} different prompts for that split"
            )
    return list(pairs.values())


def _require_words(words: Sequence[Any], what: str) -> None:
    if len(words) < _FEWEST_WORDS:
        raise InputError(
            f"the model's tokenizer has only {len(words)} of the task's {what} as single tokens; "
            f"{_FEWEST_WORDS} are needed"
        )


SVA_CONDITIONS = {
    "adjacent": {"between": "nothing", "attractor": "none"},
    "phrase_same": {"between": "phrase", "attractor": "same"},
    "phrase_opposite": {"between": "phrase", "attractor": "opposite"},
    "clause_same": {"between": "clause", "attractor": "same"},
    "clause_opposite": {"between": "clause", "attractor": "opposite"},
}
# Nouns with a regular plural, which are seldom verbs.
_SVA_NOUNS = """
    actor agent artist athlete author boy brother buyer candidate captain citizen client colleague
    customer dancer daughter designer detective director doctor driver editor employee engineer
    expert farmer friend girl guest journalist king lawyer leader manager minister musician
    neighbor nurse officer owner painter parent partner passenger patient pilot player poet priest
    prisoner professor reader reporter researcher resident scientist senator singer sister soldier
    student teacher tourist visitor worker writer
""".split()  # noqa: SIM905
_SVA_ADJECTIVES = """
    angry brave busy careful clever famous friendly happy honest hungry local lucky nervous new old
    polite proud quiet rich serious shy tall tired young
""".split()  # noqa: SIM905
_SVA_OPENINGS = (
    "The",
    "I think the",
    "We know that the",
    "She says that the",
    "It seems that the",
    "Right now the",
)
_SVA_PREPOSITIONS = ("near", "behind", "beside", "next to", "in front of")
_SVA_VERBS = ("met", "called", "helped", "thanked", "hired", "visited")


def sva(encoder: Encoder) -> Writer:
    """Subject-verb agreement: `is` or `are`, whatever stands between the subject and its verb.

    The twin's subject has the other number.
    """
    ids = encoder.words([*_SVA_NOUNS, *(f"{noun}s" for noun in _SVA_NOUNS), "is", "are"])
    nouns = [noun for noun in _SVA_NOUNS if noun in ids and f"{noun}s" in ids]
    _require_words(nouns, "nouns")
    if "is" not in ids or "are" not in ids:
        raise InputError("the model's tokenizer does not have ' is' and ' are' as single tokens")

    def write(condition: str, pick: Picker) -> SentencePair:
        factors = SVA_CONDITIONS[condition]
        subject, attractor = pick.two(nouns)
        is_plural = pick.one((False, True))
        attractor_is_plural = is_plural if factors["attractor"] == "same" else not is_plural
        if attractor_is_plural:
            attractor += "s"
        start = " ".join([pick.one(_SVA_OPENINGS), *pick.two(_SVA_ADJECTIVES)])
        between = ""
        if factors["between"] == "phrase":
            between = f" {pick.one(_SVA_PREPOSITIONS)} the {attractor}"
        elif factors["between"] == "clause":
            between = f" that the {attractor} {pick.one(_SVA_VERBS)}"
        singular = f"{start} {subject}{between}"
        plural = f"{start} {subject}s{between}"
        if is_plural:
            return SentencePair(plural, singular, [ids["are"]], [ids["is"]])
        return SentencePair(singular, plural, [ids["is"]], [ids["are"]])

    return write


IOI_CONDITIONS = {
    "abba": {"order": "abba", "distance": "near"},
    "baba": {"order": "baba", "distance": "near"},
    "abba_far": {"order": "abba", "distance": "far"},
    "baba_far": {"order": "baba", "distance": "far"},
}
_IOI_NAMES = """
    Adam Alan Alice Amy Andrew Anna Anne Arthur Barbara Ben Betty Brian Carl Carol Charles Claire
    Daniel David Diana Edward Elizabeth Emily Emma Eric Frank Fred George Hannah Harry Helen Henry
    Jack Jacob James Jane Jason Jennifer Jessica Jim Joe John Joseph Julia Karen Kate Kevin Laura
    Linda Lisa Louis Lucy Luke Margaret Maria Mark Martin Mary Matthew Michael Michelle Nancy Neil
    Oliver Patrick Paul Peter Philip Rachel Rebecca Richard Robert Roger Ruth Ryan Sam Sarah Scott
    Simon Sophie Stephen Steve Susan Thomas Tim Tom Victor Walter William
""".split()  # noqa: SIM905
_IOI_PLACES = """
    airport bank beach bridge cabin church club farm gym harbor hotel kitchen lake library market
    museum park river theater university
""".split()  # noqa: SIM905
_IOI_THINGS = """
    bag ball blanket book bottle box cake camera card coat coin cup gift hat key letter map note
    pen ticket
""".split()  # noqa: SIM905
_IOI_OPENINGS = (
    "When {} and {} arrived at the {}",
    "After {} and {} walked to the {}",
    "While {} and {} were waiting at the {}",
    "Once {} and {} got to the {}",
    "As {} and {} were leaving the {}",
)
_IOI_ASIDES = (
    ", which was very quiet that morning",
    ", which was full of people that day",
    ", where it had been raining all week",
    ", where nothing had changed in years",
)
_IOI_VERBS = ("gave", "handed", "passed", "offered")


def ioi(encoder: Encoder) -> Writer:
    """Indirect object identification: of two names, the model should say the one not repeated.

    In the twin the other person gives, so the two answers change places.
    """
    ids = encoder.words(_IOI_NAMES)
    names = list(ids)
    _require_words(names, "names")

    def write(condition: str, pick: Picker) -> SentencePair:
        factors = IOI_CONDITIONS[condition]
        receiver, giver = pick.two(names)
        order = (receiver, giver) if factors["order"] == "abba" else (giver, receiver)
        start = pick.one(_IOI_OPENINGS).format(*order, pick.one(_IOI_PLACES))
        if factors["distance"] == "far":
            start += pick.one(_IOI_ASIDES)
        end = f"{pick.one(_IOI_VERBS)} a {pick.one(_IOI_THINGS)} to"
        clean = f"{start}, {giver} {end}"
        corrupt = f"{start}, {receiver} {end}"
        return SentencePair(clean, corrupt, [ids[receiver]], [ids[giver]])

    return write


_EVENTS = """
    alliance blockade campaign conflict construction crisis dispute drought dynasty embargo
    epidemic exile expedition famine feud friendship inquiry journey marriage migration mission
    occupation partnership rebellion reform reign revival revolt rivalry siege survey trial truce
    voyage war
""".split()  # noqa: SIM905
_EVENT_ADJECTIVES = """
    Danish Dutch English French German Irish Italian Persian Polish Russian Scottish Spanish
    Swedish Turkish famous first great last second third
""".split()  # noqa: SIM905
_PHRASINGS = {
    "from_to": "The {event} went on from the year {year} to the year {century}",
    "began_ended": "The {event} began in {year} and ended in {century}",
    "between": "The {event} took place between {year} and {century}",
}
_CENTURIES = range(11, 18)
GREATER_THAN_CONDITIONS: dict[str, dict[str, str]] = {name: {} for name in _PHRASINGS}


def greater_than(encoder: Encoder) -> Writer:
    """After a start year and the century of an end year, a later year should follow.

    The twin starts in the earliest year that the tokenizer splits, nearly always 01.
    """
    starts = []
    for century in _CENTURIES:
        years = _split_after_century(encoder, century, range(1, 99))
        n_tokens = {year: len(_year_tokens(encoder, century, year)) for year in years}
        for year in years[1:]:
            earliest = years[0]
            right, wrong = year_answers(encoder, century, year)
            if right and wrong and n_tokens[year] == n_tokens[earliest]:
                starts.append((century, year, earliest, right, wrong))
    _require_words(starts, "years")

    def write(condition: str, pick: Picker) -> SentencePair:
        century, year, earliest, right, wrong = pick.one(starts)
        event = f"{pick.one(_EVENT_ADJECTIVES)} {pick.one(_EVENTS)}"
        phrasing = _PHRASINGS[condition]
        clean = phrasing.format(event=event, year=f"{century}{year:02}", century=century)
        corrupt = phrasing.format(event=event, year=f"{century}{earliest:02}", century=century)
        return SentencePair(clean, corrupt, right, wrong)

    return write


def year_answers(encoder: Encoder, century: int, start: int) -> tuple[list[int], list[int]]:
    """The tokens that begin a later year of the century, and those that begin one no later.

    Where each digit is a token, these are decades, and the start year's own is in neither list.
    """
    firsts = [_year_tokens(encoder, century, year)[0] for year in range(100)]
    later = dict.fromkeys(firsts[start + 1 :])
    earlier = dict.fromkeys(firsts[: start + 1])
    right = [token for token in later if token not in earlier]
    wrong = [token for token in earlier if token not in later]
    return right, wrong


def _year_tokens(encoder: Encoder, century: int, year: int) -> list[int]:
    return encoder.answer(f" {century}", f"{year:02}")


def _split_after_century(encoder: Encoder, century: int, years: Sequence[int]) -> list[int]:
    """The years whose tokens are the century's and then their own, unlike a common ` 1600`."""
    head, *whole = encoder.plain([f"in {century}", *(f"in {century}{year:02}" for year in years)])
    return [
        year
        for year, ids in zip(years, whole, strict=True)
        if ids == head + _year_tokens(encoder, century, year)
    ]
