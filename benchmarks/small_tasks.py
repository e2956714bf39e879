"""Three tasks that Pythia-70m can do, each in 20 templates. Every word is one of its tokens."""

import random
from itertools import product

import polars as pl

NOUNS = """
actor author bank boat book boy bridge brother chair doctor door driver engine farm farmer field
friend garden girl guard hill house island judge lamp lawyer letter manager market nurse officer
painter pilot player poet road rock ship singer sister soldier stone student table teacher tower
""".split()  # noqa: SIM905
ADJECTIVES = "best big famous first good last new old other small".split()  # noqa: SIM905
MEN = """
Adam Andrew Bob Brian Daniel David Eric Frank George Henry Jack James John Mark Michael Paul Peter
Richard Robert Steve Thomas Tom William
""".split()  # noqa: SIM905
WOMEN = """
Alice Amy Anna Barbara Elizabeth Emily Emma Helen Jane Jennifer Jessica Julia Karen Kate Laura Linda
Lisa Maria Mary Nancy Rachel Sarah Susan
""".split()  # noqa: SIM905
OPENINGS = ["Today", "When", "But", "Perhaps", "Now"]


def agreement(chance, opening, form):
    start = f"{opening} {['the', 'our', 'his', 'your'][form]} {chance.choice(ADJECTIVES)}"
    subject = f"{start} {chance.choice(NOUNS)}"
    return f"{subject}s", subject, " are", " is"


def pronoun(chance, opening, form):
    verb = ["said", "knew", "thought", "wished"][form]
    start = f"{opening} {chance.choice(ADJECTIVES)}"
    woman, man = (f"{start} {chance.choice(names)} {verb}" for names in (WOMEN, MEN))
    return woman, man, " she", " he"


def copying(chance, opening, form):
    """The first of two words is repeated. The twin repeats nothing."""
    first, answer, other, wrong = chance.sample(NOUNS, 4)
    start = f"{opening} {first} {answer}{['.', ',', ';', ' and'][form]}"
    return f"{start} {first}", f"{start} {other}", f" {answer}", f" {wrong}"


TASKS = {task.__name__: task for task in (agreement, pronoun, copying)}
TEMPLATES = list(product(OPENINGS, range(4)))


def prompts(task, per_template, seed):
    """Distinct rows, in a random order."""
    chance = random.Random(seed)
    rows = {}
    for number, template in enumerate(TEMPLATES, start=1):
        while len(rows) < number * per_template:
            clean, *rest = TASKS[task](chance, *template)
            rows[clean] = clean, *rest, f"{task} {number}"
    columns = ["clean", "corrupt", "answer", "wrong", "template"]
    return pl.DataFrame(chance.sample(list(rows.values()), len(rows)), columns, orient="row")
