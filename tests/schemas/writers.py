"""Writers that are killed, or that race: python writers.py kill|kill-import|race FOLDER

They are forked, which is quick, from a process that has started no threads.
"""

import os
import random
import shutil
import signal
import sys
import threading
import time
from itertools import count
from pathlib import Path

import pyarrow as pa

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.store.trimming import import_recipe


def put(path, condition, dst, *, replace=False):
    """Commits a circuit of one edge, as `import` does."""
    identity = {"model": "toy", "method": "imported", "kind": "discovered", "draw": 1}
    circuit = circuit_row(identity | {"condition": condition}, 1)
    edge = {"circuit_id": circuit["circuit_id"], "src": "input", "dst": dst, "port": "joint"}
    tables = {"circuits": circuits_table([circuit]), "edges": pa.Table.from_pylist([edge])}
    store = DiskStore(path, create=True)
    clashes = store.clashes(claims_of(tables)) if replace else ()
    store.commit(import_recipe(["new.csv"], tables), tables, {}, clashes)


def forked(work, *arguments):
    if not (child := os.fork()):
        status = 1
        try:
            work(*arguments)
            status = 0
        except InputError:
            status = 2
        finally:
            os._exit(status)
    return child


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def run_import(path):
    """The command itself, with the file that lies beside the store."""
    from tidycircuits_cli import main

    assert main(["import", str(path), str(path.with_name("new.csv")), "--replace"]) == 0


def kill(folder, write=lambda path: put(path, "a", "m7", replace=True)):
    """Copies of FOLDER/store, in which a replacement dies before each step, and at random times."""

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def replace(name, step=None, seconds=None):
        shutil.copytree(folder / "store", folder / name)
        steps = count()

        def before(event, arguments):
            writes = event == "open" and "w" in str(arguments[1])
            changes = writes or event in ("os.rename", "os.remove", "os.mkdir")
            if changes and str(folder / name) in str(arguments[0]) and next(steps) == step:
                die()

        sys.addaudithook(before)
        if seconds:
            threading.Timer(seconds, die).start()
        write(folder / name)

    for step in count():
        started = time.perf_counter()
        if not status(forked(replace, f"killed-{step}", step)):
            break
    whole, chance = time.perf_counter() - started, random.Random(0)
    for i in range(6):
        status(forked(replace, f"killed-at-random-{i}", None, chance.uniform(0, whole)))


def race(folder):
    """Six writers make one store. Each has its own circuit, and its version of a shared one."""

    def write(i):
        rename = Path.rename  # a pause between the check and the move, which only a lock makes safe
        Path.rename = lambda *paths: (time.sleep(0.05), rename(*paths))
        os.read(gate, 1)
        put(folder / "store", f"own-{i}", "m0")
        put(folder / "store", "shared", f"m{i}")

    gate, opener = os.pipe()
    children = [forked(write, i) for i in range(6)]
    os.write(opener, b"." * len(children))
    print(*map(status, children))


if __name__ == "__main__":
    pa.array([0]).to_numpy()  # loads what pyarrow would load in every child
    if sys.argv[1] == "kill-import":
        import tidycircuits.io.importing.importer  # noqa: F401

        kill(Path(sys.argv[2]), run_import)
    else:
        {"kill": kill, "race": race}[sys.argv[1]](Path(sys.argv[2]))
