"""Prompts in a chat template, against the tokens that transformers makes of the same chat."""

from pathlib import Path

import polars as pl
import pytest

import tidycircuits as tc
from plain_models import save_tiny_model
from tidycircuits_harness import evaluate

ASKED = "Which is an animal?\nA. {}\nB. {}"
ROWS = [
    {"clean": ASKED.format(animal, "cup"), "corrupt": ASKED.format("cup", animal)}
    | {"answer": "A", "wrong": "B"}
    for animal in ("cat", "dog", "hen", "owl", "pig", "rat")
]
# As those of Llama 3 and Qwen3, it writes BOS and the date, and may open a passage of thought.
TEMPLATE = (
    "{{ bos_token }}{{ strftime_now('%Y') }}\n{{ messages[0].content }}\n"
    "{% if enable_thinking is not false %}Hmm{% endif %}"
)


@pytest.fixture
def tokenizer(hub_tokenizer):
    return hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def desk(tokenizer, tmp_path, monkeypatch):
    """Saves a model `toy` with the tokenizer as it then is, and rows in `task.jsonl`."""
    monkeypatch.chdir(tmp_path)

    def save(rows=ROWS):
        folder = tmp_path / "toy"
        save_tiny_model(folder, "llama", len(tokenizer), max_position_embeddings=64)
        tokenizer.save_pretrained(folder)
        pl.DataFrame(rows).write_ndjson("task.jsonl")

    return save


def stored_prompts(cli, keys):
    Path("study.toml").write_text(
        f"models = ['toy']\n[task]\nprompts = 'task.jsonl'\nsplit = 'train'\n{keys}\n"
        "[[discovery]]\nmethod = 'eap'\nsize = 5"
    )
    cli("extract", "study.toml", "--store", "store")
    return tc.open("store").prompts.sort("prompt")


def as_chat(tokenizer, text, reply=None):
    turns = [{"role": "user", "content": text}]
    turns += [{"role": "assistant", "content": reply}] if reply else []
    ending = {"continue_final_message": True} if reply else {"add_generation_prompt": True}
    return tokenizer.apply_chat_template(turns, **ending)["input_ids"]


@pytest.mark.parametrize(
    ("keys", "reply", "answer"),
    [("", None, "A"), ("reply = 'Answer:'\nspaces = 'tidy'", "Answer:", " A")],
)
def test_both_twins_get_the_tokens_of_a_chat(desk, tokenizer, cli, keys, reply, answer):
    desk()

    prompts = stored_prompts(cli, f"chat = true\n{keys}")

    for twin in ("clean", "corrupt"):
        expected = [as_chat(tokenizer, row[twin], reply) for row in ROWS]
        assert sorted(prompts[twin].to_list()) == sorted(expected)
    assert set(prompts["answer"]) == set(tokenizer.encode(answer))


def test_a_template_gives_one_bos_no_thinking_and_the_same_date_on_every_day(desk, tokenizer, cli):
    tokenizer.chat_template = TEMPLATE
    desk(ROWS[:1])

    (ids,) = stored_prompts(cli, "chat = true")["clean"].to_list()

    assert tokenizer.decode(ids) == f"{tokenizer.bos_token}2024\n{ROWS[0]['clean']}\n"


def test_check_shows_the_chat(desk, cli):
    desk()

    out = cli("check", "task.jsonl", "--model", "toy", "--chat", "--rows", 6).out

    assert r"<|im_start|>user\nWhich is an animal?\nA. cat\nB. cup<|im_end|>\n" in out
    assert out.count(r'<|im_start|>assistant\n"') == 6


def test_an_answer_that_starts_the_reply_has_no_leading_space(desk, tokenizer, cli):
    desk([row | {"answer": " A", "wrong": " B"} for row in ROWS])

    error = cli("check", "task.jsonl", "--model", "toy", "--chat", status=2).err

    assert 'line 1: the answer " A" has a leading space, though it starts the reply' in error
    tidied = stored_prompts(cli, "chat = true\nspaces = 'tidy'")
    assert set(tidied["answer"]) == set(tokenizer.encode("A"))


def test_a_verb_gives_the_results_of_the_chats_own_tokens(desk, tokenizer):
    desk()
    (right,), (wrong,) = map(tokenizer.encode, "AB")
    as_ids = [
        {twin: as_chat(tokenizer, row[twin]) for twin in ("clean", "corrupt")}
        | {"answer": right, "wrong": wrong}
        for row in ROWS
    ]
    head = [{"layer": 1, "head": 0}]

    ours = evaluate("toy", head, ROWS, chat=True, progress=False)

    expected = evaluate("toy", head, as_ids, progress=False)
    assert ours["logit_diff"].to_pylist() == pytest.approx(expected["logit_diff"].to_pylist())


@pytest.mark.parametrize(
    ("template", "rows", "flags", "cause"),
    [
        (None, ROWS, ["--chat"], "has no chat template"),
        ("{{ raise_exception('No users') }}", ROWS, ["--chat"], "template fails on"),
        (TEMPLATE, ROWS, ["--reply", "So"], "so it needs chat"),
        (TEMPLATE, [{"clean": [1, 2], "corrupt": [1, 3], "answer": 4}], ["--chat"], "takes text"),
        ("", ROWS, ["--chat"], "has no chat template"),
        ("{# nothing #}", ROWS, ["--chat"], "leaves out the prompt"),
    ],
)
def test_what_cannot_be_a_chat_gets_its_cause(desk, tokenizer, cli, template, rows, flags, cause):
    tokenizer.chat_template = template
    desk(rows)

    assert cause in cli("check", "task.jsonl", "--model", "toy", *flags, status=2).err
