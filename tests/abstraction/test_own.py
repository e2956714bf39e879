"""An abstraction of the user's own, on a tiny transformer."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import tidycircuits as tc
from plain_models import N_TOKENS, save_tiny_model
from report_pages import Report, wording_faults
from tidycircuits_harness.abstraction import Candidate, Prompt, Task, measure


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("own") / "toy")
    words = Tokenizer(WordLevel({f"w{i}": i for i in range(N_TOKENS)}, unk_token="w0"))
    words.pre_tokenizer = Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def arguments(toy):
    """The one variable is which of two words the plain model clearly prefers."""
    tokens = torch.tensor(list(product(range(1, 3), range(3, 23), range(23, 43))))
    logits = AutoModelForCausalLM.from_pretrained(toy)(tokens).logits[:, -1].detach()
    leads = logits[:, :1] - logits[:, 1:]
    other = int(torch.minimum((leads > 0.4).sum(0), (leads < -0.4).sum(0)).argmax())
    prompts = [
        Prompt(" ".join(f"w{i}" for i in row), {"first": bool(lead > 0)}, shift=row[0] == 2)
        for row, lead in zip(tokens.tolist(), leads[:, other], strict=True)
        if abs(lead) > 0.4
    ]
    return {
        "variables": {"first": [True, False]},
        "hypotheses": {"says": lambda first: "w0" if first else f" w{other + 1}"},
        "prompts": prompts,
        "forced_choice": True,
    }


def test_a_variable_that_is_the_answer_is_only_found_in_copies(toy, arguments, tmp_path):
    options = {"maps": "default_dense", "budgets": 1, "progress": False}
    task = Task("preference", **arguments)

    at_the_output = {"candidate": Candidate("says", {"first": [(3, 2)]}), "progress": False}

    run_ids = [measure(task, toy, tmp_path, **given) for given in (options, at_the_output)]

    searched, declared = tc.mdl_summary(store := tc.open(tmp_path)).to_dicts()
    assert run_ids == ["preference-calibrated", "preference-declared"]
    assert searched["reason"].startswith("away from copies, no candidate")
    assert (declared["verdict"], declared["kind"]) == ("output_copy", "copy")
    assert declared["copies"] == "input copy: first; output copy: first"
    assert tc.mdl_fidelity(store, run_id=run_ids[1]).filter(term="clean")["estimate"].to_list() == [
        1,
        1,
        1,
    ]
    assert tc.mdl_accounting(store, run_id=run_ids[1])["not_run"].to_list() == [0, 1, 19]
    tc.write_report(store, tmp_path / "report.html")
    report = Report(tmp_path / "report.html")
    assert "Not shown. The calibrated criterion supports none" in report.opening
    assert "the hypothesis “says”" in report.said("mdl-summary")
    assert wording_faults(report, store) == []
    with pytest.raises(tc.InputError, match="seed was 0 and is now 1"):
        measure(task, toy, tmp_path, seed=1, **options)
    measure(task, toy, tmp_path, seed=1, nulls=False, replace=True, **options)
    assert len(tc.open(tmp_path).jobs) == 2 + 2


def test_without_forced_choice_other_tokens_are_misses(toy, arguments, tmp_path):
    task = Task("preference", **arguments | {"forced_choice": False})

    measure(task, toy, tmp_path, candidate=Candidate("says", {"first": [(3, 2)]}), progress=False)

    store = tc.open(tmp_path)
    assert tc.mdl_verdict(store)["verdict"].item() == "task_not_solved"
    assert store.table("mdl_runs")["n_outputs"].item() == 3
    assert store.table("mdl_clean")["y"].mode().item() == 2


def test_too_few_units_are_announced_before_the_model_is_loaded(toy, arguments, tmp_path, capsys):
    prompts = [replace(one, unit=i % 14) for i, one in enumerate(arguments["prompts"])]
    task = Task("preference", **arguments | {"prompts": prompts})

    measure(task, toy, tmp_path, candidate=Candidate("says", {"first": [(3, 2)]}))

    first_line = capsys.readouterr().err.splitlines()[0]
    assert "underpowered: of the 14 units, a test stratum has 3 held-out ones, and 29" in first_line
    assert "Give 58 units or more" in first_line
    assert tc.mdl_verdict(tmp_path)["verdict"].item() == "underpowered"


def more(*prompts):
    return lambda given: {"prompts": [*given["prompts"], *prompts]}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (more(Prompt("w1 w2", {"first": True})), {}, "most have 3, but 'w1 w2' has 2"),
        (more(Prompt("w1 w2 w3", {"first": "yes"})), {}, "first is 'yes'; choose from True, False"),
        (more(Prompt("w1 w2 w3", {})), {}, "has values for nothing"),
        (more("w1 w2 w3"), {}, "must be a Prompt"),
        (lambda a: {"prompts": a["prompts"] + a["prompts"][:1]}, {}, "is given 2 times"),
        (lambda a: {"prompts": a["prompts"] * 500}, {}, "the limit is 4,096"),
        (
            lambda a: {"prompts": [p for p in a["prompts"] if p.shift]},
            {},
            "needs prompts with shift",
        ),
        (lambda a: {"prompts": [replace(p, unit=1) for p in a["prompts"]]}, {}, "1 units, too few"),
        (lambda a: {"variables": {"first": [True, False, None]}}, {}, "such as first = None"),
        (lambda a: {"hypotheses": {"says": lambda frist: "w1"}}, {}, "says fails on"),
        (lambda a: {"hypotheses": {"says": lambda first: first}}, {}, "gives True on"),
        (lambda a: {"hypotheses": {"says": lambda first: "w1"}}, {}, "always answer 'w1'"),
        (lambda a: {"hypotheses": {"h": lambda first: "w1" + "!" * first}}, {}, "not one token"),
        (lambda a: {}, {"subspace": 1000}, "subspace is 1000, but 1 variable must fit"),
        (lambda a: {}, {"maps": ["linear"]}, "the map 'linear' is unknown"),
        (lambda a: {}, {"candidate": Candidate("says", {"first": [(4, 0)]})}, "from 1 to 3"),
    ],
)
def test_a_faulty_task_is_refused_by_name(toy, arguments, tmp_path, change, options, message):
    with pytest.raises(tc.InputError, match=message):
        measure(Task("t", **arguments | change(arguments)), toy, tmp_path / "store", **options)

    assert not (tmp_path / "store").exists()
