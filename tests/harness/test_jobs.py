"""What identifies a job: ids that stores rely on, and versions that keep old rows from new."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace

import pytest

import tidycircuits as tc
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.jobs.circuits import derived, evaluations
from tidycircuits_harness.jobs.representation import activations
from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest

ON_THE_TOY = """
[[discovery]]
method = "acdc"
threshold = 0.05
objective = "logit_diff"
draws = 1
controls = false
[[discovery]]
method = "acdc-fast"
threshold = 0.05
draws = 1
controls = false
[[discovery]]
method = "eap-ig"
size = 30
steps = 2
[controls]
all = true
random = 1
core_plus_random = 1
ablations = "zero"
[representation]
draws = 1
methods = "eap-ig"
lens_inside = ["full", "discovered"]
tuned_lens = { steps = 1 }
[interventions]
draws = 1
methods = "eap-ig"
lesions = { layers = [1] }
sinks = { random = 1 }
interchange = { layers = [1] }
das = { layers = [1], between = [["a", "b"]], steps = 1, random = 1 }
"""
ON_BUILT_MODELS = """
[two_route]
draws = 1
train = 5
test = 5
[mdl]
setting = "planted"
design = ["locked", "calibrated"]
maps = "default_dense"
budgets = 2
hypotheses = "H_true_other"
nulls = ["random_site", "permuted_answer"]
"""
# Of the jobs in stores of format 1, as `fingerprints` sums them up. They must never change.
PINNED = {
    "activations": "c222eebff39a2597",
    "attention": "f334f5084943d604",
    "attribution": "93a7b89dc7a10dce",
    "copying": "3b7031d57b51db04",
    "das": "02047e05e62b1f2d",
    "das_bases": "e37dd525a292b13c",
    "derive": "3e262f1eceb46788",
    "discover": "ddbfadfc6ea06506",
    "evaluate": "37528d3fca3516e0",
    "interchange": "02a28573c74f3bbe",
    "lens": "3bee896c1e4202e6",
    "lesions": "b7b2c9106cb56a01",
    "mdl": "ccd3964d9debe229",
    "mdl-arm": "eaf230487df1116e",
    "score": "9d1e1a3220cbcaed",
    "select": "ee39d0f9512ffd32",
    "train": "cb0c67b4fefab2ee",
    "weights": "c9cfcc63a310b7f5",
}


def fingerprints(recipes):
    """Per kind, a hash of the ids that its jobs have if their inputs' digests are left blank.

    Those digests depend on the processor's rounding. All else in an id is the same everywhere.
    """
    ids = defaultdict(set)
    for recipe in recipes:
        ids[recipe.kind].add(replace(recipe, inputs=dict.fromkeys(recipe.inputs, "")).id)
    return {kind: digest(sorted(some)) for kind, some in sorted(ids.items())}


def was_released(work):
    """The curve by sign only adds jobs. Calibrated runs follow a corrected rule, so are others."""
    return "selection signed" not in work.label and "planted-calibrated" not in work.label


def test_every_kind_of_job_keeps_its_ids(write_study, tmp_path):
    (tmp_path / "built.toml").write_text(ON_BUILT_MODELS)
    store = DiskStore(tmp_path / "store", create=True)
    recipes = []

    for study in (write_study([], more=ON_THE_TOY), tmp_path / "built.toml"):
        plan = StudyPlan(study, store, None)
        released = filter(was_released, plan.work)
        recipes += [recipe for work in released for recipe in work.recipes(store)]
        empty_circuits = map(derived.describe_empty_circuit, plan.models.values())
        recipes += [description.recipe for description in empty_circuits]

    assert fingerprints(recipes) == PINNED


@pytest.mark.parametrize("kind", ["evaluate", "derive", "activations", "score"])
def test_a_raised_version_gives_other_ids_and_leaves_no_old_rows(
    write_study, tmp_path, monkeypatch, snapshot, kind
):
    store = tmp_path / "store"
    more = "[controls]\nderive = 'core'\n[representation]\nlens = false\ncopying = false"
    extract(write_study("method = 'eap'\nsize = 20", more=more), store, progress=False)
    old = {name for name, job in DiskStore(store).jobs.items() if job.recipe.kind == kind}
    before = snapshot(store / "jobs")
    if kind == "score":
        monkeypatch.setitem(METHODS, "eap", replace(METHODS["eap"], version=2))
    else:
        modules = {"evaluate": evaluations, "derive": derived, "activations": activations}
        monkeypatch.setattr(modules[kind], "VERSION", 2)
    one_draw = write_study("method = 'eap'\nsize = 20", task="draws = 1", more=more)

    with pytest.raises(tc.InputError, match=r"version was 1 and is now 2.*`replace=True`"):
        extract(one_draw, store, progress=False)
    assert snapshot(store / "jobs") == before
    extract(one_draw, store, replace=True, progress=False)

    new = {name: job for name, job in DiskStore(store).jobs.items() if job.recipe.kind == kind}
    assert old.isdisjoint(new)
    assert {job.recipe.settings["version"] for job in new.values()} == {2}
    assert extract(one_draw, store, progress=False) == 0
    assert tc.validate(store) == []


def test_the_nulls_find_their_claim_without_any_provenance(tmp_path):
    study, store = tmp_path / "study.toml", tmp_path / "store"
    grid = "maps = ['default_dense', 'rank=4']\nbudgets = [1, 2]\nhypotheses = 'H_true_other'"
    study.write_text(f"[mdl]\nsetting = 'planted'\nnulls = 'permuted_answer'\n{grid}")
    extract(study, store, progress=False)
    claim = tc.mdl_summary(tc.open(store)).row(0, named=True)
    for job in DiskStore(store).jobs.values():
        record = json.loads((job.folder / "job.json").read_text())
        (job.folder / "job.json").write_text(json.dumps(record | {"provenance": {}}))
        if job.recipe.settings.get("arm") == "permuted_answer":
            shutil.rmtree(job.folder)

    assert extract(study, store, progress=False) == 1

    nulls = tc.open(store).table("mdl_cells").filter(arm="permuted_answer")
    assert set(nulls["status"]) == {"recorded"}
    assert set(nulls["budget"]) == {2}
    assert tc.mdl_summary(tc.open(store)).row(0, named=True) == claim


def test_an_open_store_will_do_for_its_path(write_study, tmp_path):
    study = write_study("method = 'eap'\nsize = 20")
    extract(study, tmp_path / "store", progress=False)

    assert extract(study, tc.open(tmp_path / "store"), progress=False) == 0
    assert dry_run(study, tc.open(tmp_path / "store")) == []


@pytest.mark.parametrize("function", [extract, dry_run])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"study": []}, "`study` must be the path of a study file, or a dict, not list"),
        ({"store": None}, "expected a store or the path of its folder, not NoneType"),
        ({"device": 0}, "`device=0`: give its name"),
        ({"chunk": "4"}, "`chunk='4'`: give a whole number"),
        ({"chunk": 0}, "`chunk=0`: a chunk holds"),
        ({"shard": 2}, "`shard=2`: write I/N"),
    ],
)
def test_a_wrong_argument_is_refused_by_its_name(tmp_path, function, given, message):
    with pytest.raises(tc.InputError, match=message):
        function(**{"study": tmp_path / "study.toml", "store": tmp_path / "store"} | given)
