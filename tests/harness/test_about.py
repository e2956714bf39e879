"""A study's title, description and example prompts, which reach its report through the store."""

import json
import tomllib

import pytest

import tidycircuits as tc
from tidycircuits.report.studied import example_prompts
from tidycircuits_data import examples, studies
from tidycircuits_harness import extract
from tidycircuits_schemas.store.about import About, Example, read_about

EAP = "method = 'eap'\nsize = 9"


def test_another_title_redoes_no_work_and_goes_with_copies_and_merges(write_study, tmp_path):
    store = tmp_path / "store"
    extract(write_study(EAP, top='title = "First"\ndescription = "Kept"'), store, progress=False)

    n_jobs = extract(write_study(EAP, top='title = "Second"'), store, progress=False)
    tc.copy_store(store, tmp_path / "copy")
    tc.merge_stores(tmp_path / "merged", [store])

    about = read_about(store)
    assert (n_jobs, about.title, about.description) == (0, "Second", "Kept")
    assert read_about(tmp_path / "copy") == read_about(tmp_path / "merged") == about


def test_an_example_that_the_store_no_longer_has_is_not_shown():
    store = tc.open("two-route")
    about = read_about(store.path)
    name, example = next(iter(about.examples.items()))
    stale = About(examples={name: Example([*example.ids, 0], "stale", "stale", ["stale"])})

    assert example_prompts(store, about).filter(condition=name)["prompt"][0] == example.clean
    assert example_prompts(store, stale)["prompt"].str.starts_with("token ids").all()


@pytest.mark.parametrize(
    "content", ["{", "[]", '{"examples": {"a": {}}}', json.dumps({"title": ["a"]})]
)
def test_a_damaged_file_is_named(content, cli, tmp_path):
    tc.copy_store("mdl-equality-twin", tmp_path / "store")
    (tmp_path / "store/about.json").write_text(content)

    refused = cli("report", tmp_path / "store", "-o", tmp_path / "report.html", status=2)

    assert "about.json is damaged" in refused.err


@pytest.mark.parametrize("name", sorted(examples().keys() & studies().keys()))
def test_an_example_says_what_its_study_says(name):
    study = tomllib.loads(studies()[name].read_text("utf-8"))

    about = read_about(examples()[name])

    assert (about.title, about.description) == (study["title"], study["description"])
    assert set(about.examples) == set(tc.open(name).conditions["condition"])
