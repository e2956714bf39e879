"""Scores that `extract` made, exported and imported again."""

import pytest

import tidycircuits as tc
from tidycircuits_harness import extract
from toy_studies import toy_study

BLOCKS = [
    "method = 'eap'",
    "method = 'eap-ig'",
    "method = 'eap-ig'\nintegrate = 'inputs-mib'",
    "method = 'eap-ig'\nintegrate = 'masks'",
    "method = 'eap-ig'\nobjective = 'kl'",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    study = toy_study(folder, solvable=True)([f"{block}\nsize = 9" for block in BLOCKS])
    extract(study, folder / "store", progress=False)
    pattern = folder / "out" / "{method}-{variant}-{condition}-{draw}.json"
    return tc.export_table(folder / "store", "scores", pattern)


def warnings_about(files, store, negate):
    read = tc.import_files(store, files, top_k=9, selection="signed", negate=negate)
    return read["notes"].drop_nulls()


def test_our_own_scores_do_not_look_reversed(files, tmp_path):
    assert len(files) == 4 * len(BLOCKS)
    assert warnings_about(files, tmp_path / "store", negate=False).is_empty()


def test_integrated_scores_look_reversed_once_they_are_negated(files, tmp_path):
    """Those of plain EAP need not add up to the model's gain, so they can pass unnoticed."""
    integrated = [file for file in files if file.name.startswith("eap-ig")]

    warnings = warnings_about(integrated, tmp_path / "store", negate=True)

    assert len(warnings) == len(integrated) == 16
    assert all("again with `replace=True` and no `negate`" in warning for warning in warnings)
