"""CITATION.cff, and the references that a report offers."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tidycircuits.report.references import REFERENCES

ROOT = Path(__file__).parents[1]


def test_the_citation_file_agrees_with_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    citation = (ROOT / "CITATION.cff").read_text("utf-8")

    fields = dict(re.findall(r"(?m)^([\w-]+): (.*)$", citation))
    assert fields["title"] == project["name"]
    assert fields["version"] == project["version"]
    assert fields["license"] == project["license"]
    author = REFERENCES["tidycircuits"].authors
    assert f"- name: {author}\n" in citation
    assert author in (ROOT / "LICENSE").read_text("utf-8")
    assert REFERENCES["phantom"].title in citation


@pytest.mark.parametrize(
    ("key", "cited"),
    [
        ("tost", "Schuirmann, 1987"),
        ("fdr", "Benjamini and Hochberg, 1995"),
        ("phantom", "Bayat Makou et al., 2026"),
        ("tidycircuits", "The tidycircuits authors, 2026"),
    ],
)
def test_a_work_is_cited_by_its_authors_and_year(key, cited):
    assert REFERENCES[key].cited == cited


def test_no_two_works_are_cited_alike():
    assert len({work.cited for work in REFERENCES.values()}) == len(REFERENCES)


def test_a_reference_is_one_line_of_text():
    assert REFERENCES["eap"].text() == (
        "Aaquib Syed, Can Rager and Arthur Conmy (2024). Attribution Patching Outperforms "
        "Automated Circuit Discovery. Proceedings of the 7th BlackboxNLP Workshop: Analyzing and "
        "Interpreting Neural Networks for NLP, 407–416."
    )


def test_every_entry_compiles_with_bibtex(pdflatex, tmp_path):
    entries = "\n\n".join(work.bibtex() for work in REFERENCES.values())
    (tmp_path / "works.bib").write_text(entries, "ascii")
    body = r"\sloppy\nocite{*}\bibliographystyle{abbrv}\bibliography{works}"

    assert pdflatex(tmp_path, body) == []
    log = subprocess.check_output(["bibtex", "paper"], cwd=tmp_path, text=True)
    assert pdflatex(tmp_path, body) == []

    assert "Warning" not in log
    listed = " ".join((tmp_path / "paper.bbl").read_text().split())
    assert set(re.findall(r"\\bibitem\{(.*?)\}", listed)) == set(REFERENCES)
    for kept in ("{The tidycircuits authors}", "A.~Bayat~Makou", "GPT-2", "O.~van~der Wal"):
        assert kept in listed
