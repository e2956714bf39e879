"""Each page's examples, run in their order in a folder that holds what a reader would have.

The folders `gpt2` and `pythia-70m` hold tiny random models, which come before the hub's.
"""

import functools
import re
import shlex
import shutil
import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from transformers import AutoModelForCausalLM, GPT2Config

import tidycircuits as tc
from plain_models import save_tiny_model
from tidycircuits.core.shapes import every_edge
from tidycircuits_cli.arguments import parser
from tidycircuits_data import examples
from tidycircuits_harness.study.file import Study
from tidycircuits_schemas.graph import known_graph

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STUDY = {"models": ["gpt2"], "task": {"prompts": "prompts.csv"}}
CELLS = list(product(["french", "german"], [1, 2, 3]))
# Other tests run these: compare, the demo, examples' reports, built-in studies, Slurm, devices.
ONLY_PARSED = re.compile(
    rf"^demo|^report (--examples|({'|'.join(examples())}) )|^extract (?!\w+\.toml)|runs/sva"
    "|--slurm|--device|^compare |runs/demo"
)
open_once = functools.cache(tc.open)


def agreement_rows(conditions):
    nouns = ["dog", "cat", "boy", "girl", "car", "book", "bird", "tree", "king", "doctor"]
    for i, condition in enumerate(conditions):
        for noun, word in product(nouns, ["old", "new", "big"]):
            many, one = (f"The {word} {noun}{s}" + " there" * i for s in ("s", ""))
            yield f'{condition},{many},{one}," are"," is"\n'


@pytest.fixture(scope="module")
def template(tmp_path_factory, hub_tokenizer):
    folder = tmp_path_factory.mktemp("desk")
    AutoModelForCausalLM.from_config(GPT2Config(n_embd=24)).save_pretrained(folder / "gpt2")
    save_tiny_model(folder / "pythia-70m", n_tokens=50304)
    for name in ("openai-community/gpt2", "EleutherAI/pythia-70m"):
        hub_tokenizer(name).save_pretrained(folder / Path(name).name)

    edges = every_edge(known_graph("gpt2"), True).select("src", "dst", "port", model=pl.lit("gpt2"))
    ends = (edges["src"] == "input") | (edges["dst"] == "logits")
    for i, (condition, draw) in enumerate(CELLS):
        score = np.random.default_rng(i).random(len(edges)) + ends.to_numpy()
        scores = edges.with_columns(score=score, condition=pl.lit(condition), draw=draw)
        tc.export_circuits(scores, folder / f"circuits/{condition}/{draw}.json")

    rows = agreement_rows(["french", "german"])
    (folder / "prompts.csv").write_text("condition,clean,corrupt,answer,wrong\n" + "".join(rows))
    (folder / "study.toml").write_text(
        "models = ['pythia-70m']\n[task]\nprompts = 'prompts.csv'\n"
        "[[discovery]]\nmethod = 'eap'\nsize = 20\n"
    )
    (folder / "corpus").mkdir()
    (folder / "corpus/text.txt").write_text("The cats are near the door.")
    return folder


@pytest.fixture
def follow(template, tmp_path, monkeypatch, cli):
    """Does what a page says, and returns what its commands printed."""
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")
    monkeypatch.setattr(
        tc, "open", lambda s: (open_once if str(s) in examples() else tc.Store)(str(s))
    )

    def run(page):
        printed, text = [], page.read_text("utf-8")
        for block in re.finditer(r"(?s)```(\w*)\n(.*?)```", text):
            language, code = block.groups()
            names = re.findall(rf"`(\w+\.{language})`", text[: block.start()])
            if language == "toml":
                given = tomllib.loads(code)
                assert Study.model_validate(given if "two_route" in given else STUDY | given)
                if names and {"models", "task"} <= given.keys():
                    Path(names[-1]).write_text(code)
            elif language == "csv":
                Path(names[-1]).write_text(code + more_rows(page))
            elif language == "python" and page.stem != "store":  # test_store.py runs that
                exec(code, {})
            elif language == "sh":
                for line in re.findall(r"(?m)^(?:\./run )?tidycircuits (.*)", code):
                    parser().parse_args(arguments := shlex.split(line, comments=True))
                    printed += [] if ONLY_PARSED.search(line) else [cli(*arguments).out]
        return "\n".join(printed)

    return run


def more_rows(page):
    """A page shows only the start of a file."""
    of_page = {"own-task": ["adjacent", "phrase", "clause"], "compare": ["people", "things"]}
    conditions = of_page.get(page.stem, [])
    return "".join(agreement_rows(conditions))


def test_comparing_circuits_ends_with_every_circuit_evaluated(follow):
    printed = follow(ROOT / "docs/compare-circuits.md")

    store = tc.open("runs/mine")
    results = store.metrics.filter(kind="discovered", metric="accuracy")
    assert "only one condition with evaluated circuits" in printed
    assert "have not been evaluated" in Path("report.html").read_text()
    assert len(results) == len(store.circuits.filter(kind="discovered")) * 2 == 14  # one of nodes
    assert results.filter(condition="french", draw=1, size=500)["value"].to_list() == [0.91, 0.89]


def test_your_own_task_ends_with_a_verdict_on_three_conditions_in_three_draws(follow):
    printed = follow(ROOT / "docs/own-task.md")

    assert "93 pairs are ready" in printed
    assert tc.open("runs/mine").circuits.filter(kind="discovered").height == 9
    assert "Are the circuits specialised?</h2>" in Path("report.html").read_text()


def test_a_random_model_is_not_found_to_hold_the_abstraction(follow):
    save_tiny_model(Path("pythia-70m"), n_tokens=50304, num_hidden_layers=6)

    follow(ROOT / "docs/judge-an-abstraction.md")

    assert tc.mdl_verdict("runs/agreement")["verdict"].item() == "task_not_solved"


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.stem not in ("compare-circuits", "own-task", "judge-an-abstraction")],
    ids=lambda page: page.stem,
)
def test_every_other_command_ends_with_status_0_and_every_study_is_valid(follow, page):
    follow(page)
