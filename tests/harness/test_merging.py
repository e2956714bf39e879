"""Runs that differ in rounding, and evaluations that are committed together."""

import shutil
from types import SimpleNamespace

import pytest

import tidycircuits as tc
from tidycircuits_data import examples
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.jobs.circuits.evaluations import Evaluation
from tidycircuits_harness.running import joining
from tidycircuits_schemas.store.disk import DiskStore
from toy_studies import assert_same_tables, toy_study

SEARCH = "method = 'eap'\nsize = 20"
CONTROLS = "[controls]\nderive = ['core']\nrandom = 2\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The `whole` study, its first draw `rounded` otherwise, and all of it in few jobs."""
    folder = tmp_path_factory.mktemp("merging")
    write = toy_study(folder, conditions="abc")
    extract(write(SEARCH, "draws = 1", more=CONTROLS), folder / "rounded", chunk=2, progress=False)
    study = write(SEARCH, more=CONTROLS)
    n_jobs = extract(study, folder / "whole", progress=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joining, "FEWEST", 5)
        assert extract(study, folder / "joined", progress=False) == n_jobs
    stores = {name: folder / name for name in ("whole", "rounded", "joined")}
    return SimpleNamespace(study=study, write=write, **stores)


def claims(store):
    return {pair for job in DiskStore(store).jobs.values() for pair in job.claims.items()}


@pytest.mark.parametrize("later", ["whole", "joined"])
def test_a_merge_keeps_the_first_version_and_takes_what_does_not_rest_on_another(
    runs, cli, tmp_path, later
):
    store, later = tmp_path / "store", getattr(runs, later)
    assert claims(runs.rounded) - claims(later)

    out = cli("merge", store, runs.rounded, later).out

    assert "left out" in out
    assert tc.validate(store) == []
    assert claims(runs.rounded) < claims(store) < claims(runs.rounded) | claims(later)
    assert len(tc.open(store).outcomes) == len(tc.open(later).outcomes)
    assert extract(runs.study, store, progress=False) == 0
    assert tc.merge_stores(store, later)["added"].item() == 0


@pytest.mark.parametrize("overwrite", [True, False])
def test_folders_that_were_copied_together_can_be_merged_into_a_valid_store(
    runs, cli, tmp_path, overwrite
):
    order = [runs.rounded, runs.whole] if overwrite else [runs.whole, runs.rounded]
    for source in order:
        shutil.copytree(source, tmp_path / "both", dirs_exist_ok=True)
    cli("validate", tmp_path / "both", status=2)

    cli("merge", tmp_path / "store", tmp_path / "both")

    assert tc.validate(tmp_path / "store") == []
    extract(runs.study, tmp_path / "store", progress=False)
    assert_same_tables(tmp_path / "store", runs.whole)


def test_replace_does_again_what_was_computed_from_other_rows(runs, cli, tmp_path):
    store = shutil.copytree(runs.whole, tmp_path / "store")
    for job in runs.rounded.glob("jobs/score-*"):
        shutil.copytree(job, store / "jobs" / job.name, dirs_exist_ok=True)
    assert "computed from other scores" in cli("validate", store, status=2).err

    said = cli("extract", runs.study, "--store", store, "--replace").err

    assert "computed from other rows than it has now" in said
    assert tc.validate(store) == []
    assert_same_tables(store, runs.whole)


def test_stores_of_other_settings_are_refused_and_nothing_changes(runs, cli, tmp_path, snapshot):
    write = toy_study(tmp_path, conditions="abc")
    extract(write(f"{SEARCH}\nprompts = 4", "draws = 1"), tmp_path / "fewer", progress=False)
    before = snapshot(tmp_path / "fewer")

    error = cli("merge", tmp_path / "fewer", runs.whole, status=2).err

    assert "not by rounding: prompts is 4 and 9" in error
    assert snapshot(tmp_path / "fewer") == before


@pytest.mark.parametrize("name", examples())
def test_an_example_merges_whole(tmp_path, name):
    tc.merge_stores(tmp_path / "store", name)

    assert claims(tmp_path / "store") == claims(examples()[name])


def test_many_evaluations_share_a_folder_and_give_the_same_tables(runs, cli):
    folders = [len(list(store.glob("jobs/evaluate-*"))) for store in (runs.joined, runs.whole)]

    assert folders[0] < 5 < 30 < folders[1]
    assert claims(runs.joined) == claims(runs.whole)
    assert tc.validate(runs.joined) == []
    assert dry_run(runs.study, runs.joined) == []
    assert (
        tc.status(runs.joined).split("done: ")[1][:4]
        == tc.status(runs.whole).split("done: ")[1][:4]
    )


@pytest.mark.parametrize(
    "part", [{"condition": "b"}, {"draw": 2}, {"where": {"kind": "random"}}, {"method": "eap"}]
)
def test_joined_evaluations_lose_just_what_separate_ones_do(runs, tmp_path, part):
    joined, whole = (shutil.copytree(s, tmp_path / s.name) for s in (runs.joined, runs.whole))

    for store in (joined, whole):
        tc.remove_part(store, **part)

    assert claims(joined) == claims(whole) < claims(runs.whole)
    assert tc.validate(joined) == []
    assert_same_tables(joined, whole)
    extract(runs.study, joined, progress=False)
    assert claims(joined) == claims(runs.whole)


def test_results_that_are_held_back_survive_an_interrupt_and_yield_to_a_rival(
    runs, tmp_path, monkeypatch
):
    store = shutil.copytree(runs.whole, tmp_path / "store")
    tc.remove_part(store, where={"table": "outcomes"})
    evaluate, calls = Evaluation._evaluate, []

    def interrupted(evaluation, session):
        calls.append(evaluation.makes)
        if len(calls) == 12:  # another process has meanwhile done some of them, and rounded them
            tc.merge_stores(store, runs.rounded)
            raise KeyboardInterrupt
        return evaluate(evaluation, session)

    monkeypatch.setattr(joining, "FEWEST", 5)
    monkeypatch.setattr(Evaluation, "_evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        extract(runs.study, store, progress=False)

    assert all(DiskStore(store).owner(entry) for makes in calls[:-1] for entry in makes)
    assert tc.validate(store) == []
