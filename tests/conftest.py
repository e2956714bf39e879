import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

import tidycircuits as tc
from tidycircuits_cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

collect_ignore = [] if find_spec("auto_circuit") else ["oracle"]


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # the workers, which inherit this, take a core each
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that they do not end last."""
    slowest = ("test_published.py", "test_report.py", "test_reports.py")
    items.sort(key=lambda item: item.path.name not in slowest)


@pytest.fixture(scope="session")
def lacking():
    """Skips a test for want of something that CI must have."""
    return pytest.fail if os.environ.get("TIDYCIRCUITS_NO_SKIP") else pytest.skip


@pytest.fixture(scope="session")
def reference(lacking):
    """The folder of the published results of Bayat Makou et al., reshaped as flat tables."""
    folder = os.environ.get("TIDYCIRCUITS_REFERENCE")
    if not folder or not Path(folder, "edges.parquet").exists():
        lacking("TIDYCIRCUITS_REFERENCE does not name the reference tables")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def pdflatex(lacking):
    """Compiles `paper.tex` in a folder, with this body, and returns the log's complaints."""
    if not shutil.which("pdflatex"):
        lacking("pdflatex is not installed")

    def run(folder, body, preamble=r"\documentclass{article}"):
        document = f"{preamble}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"
        (folder / "paper.tex").write_text(document, "utf-8")
        command = ["pdflatex", "-interaction=batchmode", "-no-shell-escape", "paper"]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
        log = (folder / "paper.log").read_text("utf-8", "replace")
        complaints = re.findall(r"(?m)^(?:!|Overfull|Missing character).*", log)
        assert complaints or done.returncode == 0, log
        return complaints

    return run


@pytest.fixture(scope="module")
def browser(lacking):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or lacking("chromium is not on the PATH")
    quiet = ["background-networking", "component-update", "sync", "quic"]
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in quiet]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="session")
def cases():
    """Small made-up files, in the layouts that other tools write."""
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def hub_tokenizer(lacking):
    """Loads a tokenizer by its name on the Hugging Face Hub."""
    from transformers import AutoTokenizer

    def load(name):
        try:
            return AutoTokenizer.from_pretrained(name)
        except OSError:
            lacking(f"the tokenizer of {name} cannot be downloaded")

    return load


@pytest.fixture(scope="session")
def published(reference):
    return lambda name: pl.read_parquet(reference / f"{name}.parquet")


@pytest.fixture(scope="session")
def published_store(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "store"
    names = ["conditions", "edges", "outcomes", "metrics", "prompts"]
    tc.import_files(path, [reference / f"{name}.parquet" for name in names])
    return tc.open(path)


@pytest.fixture
def cli(capsys):
    """Runs the command, expects the given status, and returns (stdout, stderr)."""

    def run(*arguments, status=0):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


@pytest.fixture(scope="session")
def snapshot():
    """Every file under a folder, with its bytes."""
    return lambda folder: {p: p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}
