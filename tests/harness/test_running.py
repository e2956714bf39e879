"""However a study is run, it gives the same tables."""

import os
import re
import shutil
import subprocess
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import slurm
import tidycircuits as tc
from tidycircuits_harness import extract
from tidycircuits_harness.jobs.circuits import searches
from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_harness.running.shards import Shard
from tidycircuits_harness.running.slurm import Cluster
from tidycircuits_harness.study import methods
from tidycircuits_harness.study.file import Slurm
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from toy_studies import assert_same_tables, toy_study

SEARCH = "method = 'acdc-fast'\nthreshold = 0.004"
CONTROLS = "[controls]\nderive = ['core']\nrandom = 2\n"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    study = toy_study(folder)(SEARCH, more=CONTROLS + "[slurm]\ntasks = 1\ncpus = 1\nminutes = 10")
    extract(study, folder / "whole", progress=False)
    return SimpleNamespace(study=study, store=folder / "whole")


@pytest.fixture(scope="module")
def work(whole):
    return StudyPlan(whole.study, DiskStore(whole.store), None).work


@given(n=st.integers(1, 12))
def test_every_piece_has_a_shard_and_no_search_has_two(work, n):
    shares = [Shard.parse(f"{i}/{n}").share(work) for i in range(1, n + 1)]

    dealt = [[piece.id for piece in share if piece.dealt] for share in shares]
    assert {piece.id for share in shares for piece in share} == {piece.id for piece in work}
    assert sum(map(len, dealt)) == 4
    assert max(map(len, dealt)) - min(map(len, dealt)) <= 1


def test_shards_of_one_store_give_the_whole_study(whole, cli, tmp_path):
    first = cli("extract", whole.study, "--store", store := tmp_path / "store", "--shard", "1/2")
    halfway = cli("status", store).out
    second = cli("extract", whole.study, "--store", store, "--shard", "2/2")

    assert first.err.count("edges, KL") == second.err.count("edges, KL") == 2
    assert "left to other shards" in first.err
    assert "\nmissing: " in halfway
    assert "\nmissing: " not in cli("status", store).out
    assert_same_tables(store, whole.store)


def test_shards_in_stores_of_their_own_merge_by_copying(whole, cli, tmp_path):
    for i in (0, 1):
        cli("extract", whole.study, "--store", tmp_path / str(i), "--shard", f"{i}/2")
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)

    assert "edges, KL" not in cli("extract", whole.study, "--store", tmp_path / "0").err
    assert_same_tables(tmp_path / "0", whole.store)


@pytest.mark.parametrize("part", ["discover-*/edges.parquet", "evaluate-*/job.json"])
def test_a_damaged_job_is_named_and_done_again(whole, cli, tmp_path, part):
    shutil.copytree(whole.store, tmp_path, dirs_exist_ok=True)
    path = min((tmp_path / "jobs").glob(part))
    path.write_bytes(path.read_bytes()[:100])

    assert str(path) in cli("validate", tmp_path, status=2).err
    assert "1 jobs written" in cli("extract", whole.study, "--store", tmp_path).err
    assert_same_tables(tmp_path, whole.store)


@pytest.mark.parametrize("shard", ["3/2", "1/0", "2", "-1/2", "a/b"])
def test_a_shard_that_does_not_exist_is_refused(whole, cli, tmp_path, shard):
    error = cli("extract", whole.study, "--store", tmp_path, f"--shard={shard}", status=2).err

    assert "write I/N" in error


def test_status_tells_a_failed_job_from_the_missing_ones(whole, cli, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise InputError("the device is on fire")

    with monkeypatch.context() as patch:
        patch.setattr(methods, "acdc_fast", fail)
        cli("extract", whole.study, "--store", tmp_path, status=2)
    done, failed, missing = cli("status", tmp_path).out.split("done: ")[1].split(" jobs\n")

    assert "2 evaluate" in done
    assert "condition a, draw 1, seed 0: the device is on fire" in failed
    assert "condition b, draw 1" in missing
    cli("extract", whole.study, "--store", tmp_path)
    assert "failed" not in cli("status", tmp_path).out.split("done: ")[1]


def test_several_devices_share_the_work(whole, cli, tmp_path):
    """All but the last stage is there already, since each process takes seconds to start."""
    shutil.copytree(whole.store, tmp_path, dirs_exist_ok=True)
    for job in tc.open(tmp_path).jobs:
        if job["kind"] == "evaluate" and job["settings"]["test_draw"] == 2:
            shutil.rmtree(tmp_path / "jobs" / job["id"])

    progress = cli("extract", whole.study, "--store", tmp_path, "--device", "cpu,cpu").err

    assert "in 2 tasks" in progress
    assert_same_tables(tmp_path, whole.store)


@pytest.fixture(scope="module")
def cluster(lacking):
    if not slurm.is_installed():
        lacking("Slurm is not installed")
    with slurm.running_slurm() as configuration, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", configuration)
        yield


def test_slurm_gives_the_whole_study_although_a_task_is_killed(
    whole, cluster, cli, tmp_path, monkeypatch
):
    """The user's defaults would have squeue list another partition, and so nothing."""
    listing = partial(subprocess.check_output, text=True, env=dict(os.environ))
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    store, killed, seen = tmp_path / "a store; $(false)", [], []

    def kill_the_first_task():
        deadline = time.monotonic() + 120
        while not killed and time.monotonic() < deadline:
            killed.extend(listing(["squeue", "-h", "-tR", "-o%i"]).split())
            time.sleep(0.1)
        time.sleep(1)
        seen.append(tc.status(tc.open(store)))
        subprocess.run(["scancel", "--signal=KILL", "--full", *killed], check=True)

    (killer := threading.Thread(target=kill_the_first_task)).start()
    progress = cli("extract", whole.study, "--store", store, "--slurm").err
    killer.join()

    assert killed
    assert progress.count("A task was killed") == 1
    log = re.search(r"A task was killed .* undone; see (.*)\. Attempt 2 of 3 follows", progress)[1]
    assert "completed successfully" not in (Path(log).read_text() if Path(log).exists() else "")
    assert "sent out: Slurm array" in seen[0]
    assert "sent out" not in tc.status(tc.open(store))
    assert "edges, KL" not in progress  # the searches ran elsewhere
    assert_same_tables(store, whole.store)


def test_a_job_that_fails_for_its_input_is_not_tried_again_and_the_rest_goes_on(
    write_study, cli, tmp_path, monkeypatch
):
    """The bundles run in this process, where one search can be made to fail."""
    find, calls = searches.Search._discover, []

    def fail_once(search, *arguments):
        calls.append(search.train[:2])
        if search.train[:2] == ("a", 1):
            raise InputError("the prompts are cursed")
        return find(search, *arguments)

    def launch(devices, bundles):
        return [replace(bundle, device="cpu")() for bundle in bundles]

    monkeypatch.setattr(searches.Search, "_discover", fail_once)
    monkeypatch.setattr("tidycircuits_harness.extraction.launch_on", launch)
    study, store = write_study(SEARCH), tmp_path / "store"

    error = cli("extract", study, "--store", store, "--device", "cpu,cpu", status=2).err

    assert "1 jobs failed" in error
    assert sorted(calls) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert "6 of 6 evaluations" in cli("status", store).out


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("partition = 'absent'", "Slurm refused the job"),
        ('partition = "main\\ntouch hacked"', "in slurm, partition is"),
        ("account = 'a; touch hacked'", "in slurm, account is"),
    ],
)
def test_bad_resources_get_a_message(write_study, cluster, cli, tmp_path, setting, message):
    study = write_study(more=f"[slurm]\n{setting}")

    assert message in cli("extract", study, "--store", tmp_path / "store", "--slurm", status=2).err


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """A `Cluster` whose squeue gives these answers in turn, and only if asked for all tasks."""
    answers = []

    def squeue(command, **_):
        answer = answers.pop(0) if {"--all", "--states=all"} <= set(command) else ""
        return SimpleNamespace(returncode=answer is None, stdout=answer or "", stderr="no answer")

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", squeue)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    return Cluster(Slurm(), DiskStore(tmp_path, create=True), print), answers


def test_neither_silence_nor_a_failure_of_squeue_is_taken_for_the_end(queue):
    cluster, answers = queue
    answers += ["6 FAILED\n", "7 PENDING\n", "", None, "7 RUNNING\n7 COMPLETED\n", ""]
    answers += ["7 COMPLETING\n", "7 TIMEOUT\n7 COMPLETED\n", "not asked for"]

    cluster._wait("7")

    assert answers == ["not asked for"]


@pytest.mark.parametrize(("answer", "cause"), [("", "does not list array 7"), (None, "no answer")])
def test_tasks_that_cannot_be_seen_are_not_submitted_again(queue, answer, cause):
    cluster, answers = queue
    answers += [answer] * 100

    with pytest.raises(InputError, match=cause):
        cluster._wait("7")


@pytest.mark.parametrize(
    ("device", "cause"), [("gpu", "choose cpu"), ("all", "choose cpu"), ("cuda:1", "has one GPU")]
)
def test_a_device_is_checked_before_the_queue(write_study, cli, tmp_path, device, cause):
    study, store = write_study(more="[slurm]\ngpus = 1"), tmp_path / "store"

    error = cli("extract", study, "--store", store, "--slurm", "--device", device, status=2).err

    assert cause in error
    assert not store.exists()
