"""Writes the demo's prompts: two kinds of copying, and subject-verb agreement.

    ./run python data/make_demo.py

Every word is one token of Pythia's. Each condition has one template, filled in at random.
"""

import csv
import random

from tidycircuits_data import demo_prompts

N_PROMPTS = 150  # of each condition

NOUNS = """
apple bank bell bird boat book bridge cake castle chair cloud coat door dog engine farm field flag
forest garden hammer hill horse island key king lake lamp letter market mountain ocean road rock
ship shirt snake song stone table tiger tower train tree wall wheel window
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
ADJECTIVES = ["angry", "best", "famous", "happy", "new", "old", "other", "quiet", "tall", "young"]


def copying(words, chance):
    """A list is repeated up to its last word. The twin repeats nothing."""
    *first, answer, a, b, c, wrong = chance.sample(words, 8)
    start = " ".join(["", *first, answer, "."])
    return f"{start} {' '.join(first)}", f"{start} {a} {b} {c}", f" {answer}", f" {wrong}"


def agreement(chance):
    """The twin's subject has the other number."""
    start = f"I think that the {chance.choice(ADJECTIVES)} {chance.choice(PEOPLE)}"
    place = f" near the {chance.choice(NOUNS)}"
    return f"{start}s{place}", f"{start}{place}", " are", " is"


def main():
    chance = random.Random(0)
    makers = {
        "copy-nouns": lambda: copying(NOUNS, chance),
        "copy-verbs": lambda: copying(VERBS, chance),
        "agreement": lambda: agreement(chance),
    }
    with demo_prompts().open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["condition", "clean", "corrupt", "answer", "wrong"])
        for condition, make in makers.items():
            rows = {}
            while len(rows) < N_PROMPTS:
                clean, *rest = make()
                rows[clean] = [condition, clean, *rest]
            writer.writerows(rows.values())


if __name__ == "__main__":
    main()
