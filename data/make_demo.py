"""Writes the prompts of the demo, and of the example `gpt2-compare`.

    ./run python data/make_demo.py

Every word is one token of the model's. Each condition has one template, filled in at random.
"""

import csv
import random
from collections.abc import Callable
from pathlib import Path

from tidycircuits_data import demo_prompts

Row = tuple[str, str, str, str]  # clean, corrupt, answer and wrong

PLACES = """
beach border camp castle church city coast corner forest gate harbor hotel lake mountain ocean park
river school square station town valley village
""".split()  # noqa: SIM905
VERBS = """
accept agree allow arrive ask begin believe borrow bring build carry choose collect compare decide
deliver describe destroy discover eat enjoy explain follow forget gather hear hide improve invite
learn listen lose marry obey prefer protect receive remember seek sell send sing speak teach write
""".split()  # noqa: SIM905
PEOPLE = """
actor author boy brother doctor driver farmer friend girl guard judge lawyer manager neighbor nurse
officer painter pilot player poet singer sister soldier student teacher worker writer
""".split()  # noqa: SIM905
THINGS = """
bank boat book bridge chair door engine farm field flag garden hill house island lamp letter market
road rock ship stone table tower train tree wall wheel window
""".split()  # noqa: SIM905
NAMES = """
Adam Alice Amy Anna Brian Carl Daniel David Emily Emma Frank George Helen Henry Jack James Jane Kate
Laura Lisa Lucy Mark Mary Paul Peter Sarah Simon
""".split()  # noqa: SIM905
GIFTS = ["bag", "ball", "book", "box", "cake", "card", "coat", "cup", "hat", "key", "map", "pen"]
ADJECTIVES = ["best", "big", "famous", "first", "good", "last", "new", "old", "other", "small"]


def copying(chance: random.Random) -> Row:
    """A list is repeated up to its last word. The twin repeats nothing."""
    *first, answer, a, b, c, wrong = chance.sample(VERBS, 8)
    start = " ".join(["", *first, answer, "."])
    return f"{start} {' '.join(first)}", f"{start} {a} {b} {c}", f" {answer}", f" {wrong}"


def agreement(subjects: list[str], chance: random.Random) -> Row:
    """The twin's subject has the other number."""
    subject = f"the {chance.choice(ADJECTIVES)} {chance.choice(subjects)}"
    singular = f"Near the {chance.choice(PLACES)}, {subject}"
    return f"{singular}s", singular, " are", " is"


def indirect_object(people: list[str], article: str, chance: random.Random) -> Row:
    """The answer is whoever is not named again. In the twin, the other one gives."""
    receiver, giver = chance.sample(people, 2)
    first, second = chance.sample([receiver, giver], 2)
    start = f"When {article}{first} and {article}{second} got to the {chance.choice(PLACES)},"
    end = f"gave a {chance.choice(GIFTS)} to {article}".rstrip()
    clean, corrupt = (f"{start} {article}{one} {end}" for one in (giver, receiver))
    return clean, corrupt, f" {receiver}", f" {giver}"


def write(path: Path, makers: dict[str, Callable[[], Row]], n_each: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["condition", "clean", "corrupt", "answer", "wrong"])
        for condition, make in makers.items():
            rows: dict[str, list[str]] = {}
            while len(rows) < n_each:
                clean, *rest = make()
                rows[clean] = [condition, clean, *rest]
            writer.writerows(rows.values())


def main() -> None:
    chance = random.Random(0)
    of_demo: dict[str, Callable[[], Row]] = {
        "people": lambda: agreement(PEOPLE, chance),
        "things": lambda: agreement(THINGS, chance),
        "copying": lambda: copying(chance),
    }
    write(demo_prompts(), of_demo, 40)
    of_example: dict[str, Callable[[], Row]] = {
        "names": lambda: indirect_object(NAMES, "", chance),
        "nouns": lambda: indirect_object(PEOPLE, "the ", chance),
    }
    write(Path(__file__).with_name("names-and-nouns.csv"), of_example, 80)


if __name__ == "__main__":
    main()
