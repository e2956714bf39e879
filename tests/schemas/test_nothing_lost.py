"""Kills, races, full and read-only disks, damage and litter."""

import errno
import os
import resource
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import SoftFileLock

import tidycircuits as tc
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.store.jobs import Recipe

WRITERS = Path(__file__).with_name("writers.py")
put = runpy.run_path(WRITERS)["put"]
HEADER = "model,condition,draw,src,dst\n"
BEFORE = ([("a", "m0"), ("b", "m1")], 1)
AFTER = ([("a", "m7"), ("b", "m1")], 0)


def state(path):
    """The edges, and how many jobs were derived from them."""
    store = tc.open(path)
    derived = sum(job["kind"] == "derived" for job in store.jobs)
    return store.edges.select("condition", "dst").rows(), derived


def edges_file(folder, rows="toy,a,1,input,m0\ntoy,b,1,input,m1\n"):
    (folder / "edges.csv").write_text(HEADER + rows)
    return folder / "edges.csv"


@pytest.fixture
def store(tmp_path):
    """An import of two circuits, and a job that was computed from the first."""
    tc.import_files(tmp_path / "store", edges_file(tmp_path))
    disk = DiskStore(tmp_path / "store")
    entry = entry_name("edges", disk.read("circuits")["circuit_id"][0].as_py())
    disk.commit(Recipe("derived", {}, {entry: disk.digest_of(entry)}), {}, {})
    assert state(disk.path) == BEFORE
    return disk.path


@pytest.mark.parametrize("writer", ["kill", "kill-import"])
def test_a_kill_at_any_point_leaves_all_of_the_old_or_all_of_the_new(store, tmp_path, writer):
    (tmp_path / "new.csv").write_text(f"{HEADER}toy,a,1,input,m7\n")
    subprocess.run([sys.executable, WRITERS, writer, tmp_path], check=True, timeout=300)

    copies = list(tmp_path.glob("killed-*"))
    states = [state(copy) for copy in copies]
    in_the_commit = {state(copy)[1] for copy in copies if (copy / "pending.json").exists()}
    assert in_the_commit == {BEFORE[1], AFTER[1]}
    assert states.count(BEFORE) > 5
    assert states.count(AFTER) > 5
    assert states.count(BEFORE) + states.count(AFTER) == len(copies)
    for copy in copies:
        put(copy, "a", "m7", replace=True)
        assert state(copy) == AFTER
        assert len(list((copy / "jobs").iterdir())) == 2


def test_of_writers_at_once_all_succeed_but_those_that_disagree(tmp_path):
    said = subprocess.run(
        [sys.executable, WRITERS, "race", tmp_path], capture_output=True, text=True
    )

    statuses = said.stdout.split()
    assert sorted(statuses) == ["0", "2", "2", "2", "2", "2"]
    own = [(f"own-{i}", "m0") for i in range(6)]
    assert state(tmp_path / "store")[0] == [*own, ("shared", f"m{statuses.index('0')}")]


def test_a_lock_that_outlives_its_writer_is_named(store, cli, monkeypatch):
    """A file system without `flock` gets a lock that is only a file."""
    monkeypatch.setattr("filelock.FileLock", SoftFileLock)
    monkeypatch.setattr("tidycircuits_schemas.store.folder._LOCK_SECONDS", 0.2)
    (store / ".lock").write_text("4242\nanother-node\n")
    file = edges_file(store.parent, "toy,a,1,input,m7\n")

    assert (
        f"{store / '.lock'} has been locked"
        in cli("import", store, file, "--replace", status=2).err
    )

    assert state(store) == BEFORE
    (store / ".lock").unlink()
    cli("import", store, file, "--replace")
    assert state(store) == AFTER


def test_a_second_removal_of_the_same_entries_is_no_error(store):
    first, second = DiskStore(store), DiskStore(store)
    entries = list(first.jobs[min(first.jobs)].recipe.inputs)

    first.remove(entries)
    second.remove(entries)

    assert state(store) == ([("b", "m1")], 0)
    assert second.jobs.keys() == first.jobs.keys()


@pytest.mark.parametrize("room", [100, 4500])
def test_a_disk_that_refuses_more_bytes_leaves_the_store_as_it_was(store, cli, snapshot, room):
    rows = "".join(f"toy,a,{draw},input,m7\n" for draw in range(1, 80))
    file, before = edges_file(store.parent, rows), snapshot(store)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        error = cli("import", store, file, "--replace", status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    assert "cannot write to the store" in error
    assert snapshot(store) == before


@pytest.mark.parametrize("failing", ["mkdir", "write_text", "rename"])
def test_a_full_disk_at_any_later_step_loses_nothing(store, cli, monkeypatch, failing):
    file, real = edges_file(store.parent, "toy,a,1,input,m7\n"), getattr(Path, failing)
    for allowed in range(2):
        calls = iter(range(allowed))

        def full(*arguments, calls=calls, **options):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Path, failing, full)
            assert "No space left" in cli("import", store, file, "--replace", status=2).err
        assert state(store) == BEFORE


def test_a_read_only_store_is_read_and_refuses_changes(store, cli, snapshot):
    with tempfile.TemporaryDirectory() as name:
        copy = shutil.copytree(store, Path(name, "store"))
        same = shutil.copy(edges_file(Path(name)), Path(name, "same.csv"))
        other, before = edges_file(Path(name), "toy,c,1,input,m0\n"), snapshot(copy)
        for path in (Path(name), *Path(name).rglob("*")):
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            assert state(copy) == BEFORE
            assert "is valid" in cli("validate", copy).out
            assert "Nothing new" in cli("import", copy, same).out
            assert (
                "cannot write to the store (Permission" in cli("import", copy, other, status=2).err
            )
        finally:
            os.seteuid(user)
        assert snapshot(copy) == before


def test_what_systems_and_sync_tools_leave_changes_nothing(store, tmp_path):
    (job,) = store.glob("jobs/import-*")
    for name in (f"{job.name} 2", f"{job.name} (conflicted copy)", ".stversions"):
        shutil.copytree(job, store / "jobs" / name)
        (store / "jobs" / name / "edges.parquet").write_bytes(b"half")
    (new := tmp_path / "new").mkdir()
    for folder in (store, store / "jobs", job, new):
        (folder / "@eaDir").mkdir()
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "Icon\r", "._edges.parquet"):
            (folder / name).write_bytes(b"junk")
    shutil.copy(job / "edges.parquet", job / "edges.sync-conflict-20260101.parquet")

    assert state(store) == BEFORE
    assert tc.validate(store) == []
    assert tc.import_files(new, edges_file(tmp_path))["store_changed"].all()


@pytest.mark.parametrize("name", ["file:x", "~", "caf\udce9", "[a]*"])
def test_any_folder_can_be_a_store(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)

    tc.import_files(name, edges_file(tmp_path))

    assert state(tmp_path / name)[0] == state(name)[0] == BEFORE[0]


def test_a_damaged_import_is_named_and_importing_again_mends_it(store, cli):
    (part,) = store.glob("jobs/*/edges.parquet")
    part.write_bytes(part.read_bytes()[:-5])

    assert str(part) in cli("validate", store, status=2).err
    with pytest.raises(tc.InputError, match="repeat the import"):
        DiskStore(store).set_aside_damaged()
    assert "was damaged" in cli("import", store, edges_file(store.parent)).err

    assert state(store) == BEFORE
    assert tc.validate(store) == []
    assert len(list(store.glob("damaged/*/edges.parquet"))) == 1


def test_a_changed_byte_and_every_broken_record_are_named(store):
    (part,) = store.glob("jobs/*/edges.parquet")
    part.write_bytes(part.read_bytes().replace(b"input", b"inpux", 1))
    (record,) = store.glob("jobs/derived-*/job.json")
    record.write_text('{"kind": "der')

    assert [fault.split(" is missing or")[0] for fault in tc.validate(store)] == [
        str(part),
        str(record),
    ]


def test_what_was_derived_from_lost_rows_goes_only_if_they_come_back_changed(store):
    shutil.rmtree(*store.glob("jobs/import-*"))
    other = shutil.copytree(store, store.with_name("other"))

    put(store, "a", "m0")
    put(other, "a", "m7")

    assert (state(store)[1], state(other)[1]) == (1, 0)
    assert len(list(other.glob("damaged/derived-*"))) == 1
