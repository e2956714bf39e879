"""From a study to verdicts, on the planted network and the mini transformer."""

import io
import shutil
from collections import Counter
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from report_pages import Report, wording_faults
from tidycircuits.core.result import VOCABULARY
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.jobs.abstraction import mini
from tidycircuits_harness.jobs.abstraction.calibrated import derangements
from tidycircuits_harness.jobs.abstraction.ioi import HYPOTHESES, ioi_task
from tidycircuits_harness.jobs.abstraction.jobs import RunJobs
from tidycircuits_harness.jobs.abstraction.tuples import free_pairs, minimal_pairs, split_prompts
from tidycircuits_schemas.tables.abstraction import TABLES

ORACLE = "N1 = [[1, 4], [2, 4]], N2 = [[1, 5], [2, 5]], R = [[1, 6], [2, 6]]"
LOCKED, CALIBRATED = "planted-locked", "planted-calibrated"


def study(folder, keys, sites=None, hypothesis="H_true_other", setting="planted"):
    declared = f'[mdl.candidate]\nhypothesis = "{hypothesis}"\nsites = {{ {sites} }}' * bool(sites)
    (folder / "study.toml").write_text(f'[mdl]\nsetting = "{setting}"\n{keys}\n{declared}\n')
    return folder / "study.toml"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The cells that decide the published result, and a calibrated search of two budgets."""
    folder = tmp_path_factory.mktemp("planted")
    maps = '["default_dense", "lambda=0.0001", "lambda=0.001", "lambda=0.01", "rank=4"]'
    locked = f'design = "locked"\nmaps = {maps}\nbudgets = [1, 2]'
    extract(study(folder, locked, ORACLE), folder / "store", progress=False)
    grid = 'maps = ["default_dense", "rank=4"]\nbudgets = [1, 2]'
    grid += '\nhypotheses = ["H_first", "H_true_other"]'
    extract(study(folder, grid), folder / "store", progress=False)
    return tc.open(folder / "store")


@pytest.fixture(scope="module")
def tables(store):
    return {table.name: store.table(table.name) for table in TABLES}


@pytest.mark.parametrize(
    ("setting", "n_names", "sizes", "swapping"),
    [
        ("planted", 8, [873, 291, 292, 1456], [137, 135, 20]),
        ("mini_ioi", 4, [72, 24, 24, 120], [9, 13, 2]),
        ("gpt2_ioi", 3, [21, 7, 8, 36], [3, 3, 2]),
    ],
)
def test_the_locked_splits_are_the_published_ones(setting, n_names, sizes, swapping):
    tuples = minimal_pairs(ioi_task(setting, n_names))

    assert list(Counter(tuples.split).values()) == sizes
    assert [len(tuples.where("test", v)) for v in range(3)] == swapping
    assert tuples.group_id[0].startswith("68289572130341f9") == (setting == "planted")  # V7


@pytest.mark.parametrize("seed", range(3))
def test_calibrated_tuples_stay_within_splits_that_share_no_pair_of_names(seed):
    task = ioi_task("planted", 8)
    splits = split_prompts(task, seed)
    tuples = free_pairs(task, splits, seed)

    assert Counter(splits) == {"train": 64, "val": 24, "test": 24, "shift": 112}
    assert len({(p.unit, s) for p, s in zip(task.prompts, splits, strict=True)}) == 28 + 28
    assert [(tuples.split == split).sum() for split in ("val", "shift")] == [300, 1200]
    held_out = np.flatnonzero(splits == "test")
    for v in range(3):
        assert list(zip(*tuples.pairs("test", v), strict=True)) == [
            (base, source)
            for base, source in permutations(held_out, 2)
            if v == 2 or task.values[v, source] != task.values[1 - v, base]
        ]
    assert (splits[tuples.base] == tuples.split).all()
    assert (splits[tuples.source] == tuples.split).all()
    moves = derangements(8, seed)
    assert len(set(map(tuple, moves))) == 19
    assert not (moves == np.arange(8)).any()


def test_locked_reproduces_the_published_result_and_calibrated_finds_the_truth(store, cli):
    def analysis(name):
        return pl.read_csv(io.StringIO(cli("analyze", store.path, name, "--format", "csv").out))

    rows, summary = analysis("mdl"), analysis("mdl-summary")

    best, closest, oracle, claim = summary.to_dicts()
    assert (best["record_id"], best["verdict"]) == ("baad13f786d42d8c", "frontier_undefined")  # V7
    assert (closest["record_id"], round(closest["excess"], 3)) == ("4cf45f8cdae96183", 2.008)
    for row in (closest, oracle):
        assert (row["estimate"], row["conf_low"], row["gap_shift"]) == (0, 0, 0)
    assert (oracle["verdict"], oracle["kind"]) == ("test_gap_lcb_nonpositive", "null_gap")
    assert "no evidence about a model" in oracle["reason"]
    assert rows.filter(verdict="supported").select("design", "record_id").rows() == [
        ("calibrated", claim["record_id"])
    ]
    assert claim["sites"].startswith("N1 (1,4) (2,4); N2 (1,5) (2,5)")
    assert (claim["method"], claim["conf_low"]) == ("exact", claim["estimate"])
    assert "covers a closed set alone: swaps among 24 held-out prompts" in claim["reason"]
    assert (claim["hypothesis"], claim["hyper"]) == ("H_true_other", "rank=4")
    assert Counter(rows["design"]) == {"locked": 41, "calibrated": 8}
    assert set(rows["scope"]) == {"reduced-scope"}
    assert tc.mdl_frontier(store).filter("valid", split="test")["centre"].to_list() == [2925, 5749]


@pytest.mark.parametrize("name", ["mdl", "mdl-summary", "mdl-fidelity"])
def test_results_are_in_the_one_vocabulary(store, name):
    rows = tc.analyze(store, name)

    assert rows.columns[rows.columns.index("term") :][: len(VOCABULARY)] == list(VOCABULARY)
    assert rows.filter(pl.col("conf_low").is_null())["reason"].null_count() == 0


@pytest.mark.parametrize("arm", ["candidate", "shuffled_pair", "random_site", "permuted_answer"])
def test_misses_are_those_of_reading_the_tables_row_by_row(store, tables, arm):
    run = CALIBRATED if arm == "permuted_answer" else LOCKED
    record = (
        tc.mdl_records(store, run_id=run).filter(arm=arm).sort("misses_val").row(-1, named=True)
    )
    own = {name: rows.filter(run_id=run) for name, rows in tables.items()}
    cell, states, outcomes = (
        own[f"mdl_{name}"].filter(record_id=record["record_id"]).to_dicts()
        for name in ("cells", "states", "outcomes")
    )
    read = {
        (row["variable"], row["input_id"]): row["z"] + (row["variable"] == "R") for row in states
    }
    true = {
        (name, row["input_id"]): row[name.lower()]
        for row in own["mdl_inputs"].to_dicts()
        for name in ("N1", "N2", "R")
    }
    tuples = own["mdl_tuples"].filter(pairing=cell[0]["pairing"]).to_dicts()

    def answer(values, row):
        ends = {v: "source" if v == row["variable"] else "base" for v in ("N1", "N2", "R")}
        arguments = {v: values[v, row[f"{end}_input_id"]] for v, end in ends.items()}
        return HYPOTHESES[record["hypothesis"]](**arguments)

    misses = Counter()
    for outcome in outcomes:
        row = tuples[outcome["tuple_id"]]
        predicted, target = answer(read, row), answer(true, row)
        if run == LOCKED:
            misses[row["split"]] += outcome["y"] != predicted
        else:
            wanted = cell[0]["answer_permutation"][target]
            misses[row["split"]] += outcome["y"] != wanted or predicted != target
    assert misses == {split: record[f"misses_{split}"] for split in ("val", "test", "shift")}


def test_shuffling_moves_only_train_and_val_sources_and_only_within_a_variable(tables):
    real, shuffled = (
        tables["mdl_tuples"].filter(run_id=LOCKED, pairing=p).drop("pairing")
        for p in ("real", "shuffled")
    )

    def pools(rows):
        return rows.select("split", "variable", "source_input_id").sort(pl.all())

    moved = real.filter(real["source_input_id"] != shuffled["source_input_id"])
    assert set(moved["split"]) == {"train", "val"}
    assert_frame_equal(pools(real), pools(shuffled))


def spoiled(tables, record_id, split, variable, share):
    """The tables with a wrong answer in that share of the record's tuples."""
    tuples = tables["mdl_tuples"].filter(run_id=CALIBRATED, split=split, variable=variable)
    ids = tuples["tuple_id"][: int(share * len(tuples))].to_list()
    chosen = (pl.col("record_id") == record_id) & pl.col("tuple_id").is_in(ids)
    y = pl.when(chosen).then((pl.col("y") + 1) % 8).otherwise("y")
    return tables | {"mdl_outcomes": tables["mdl_outcomes"].with_columns(y=y)}


def with_a_perfect_null(tables, claim):
    null = tables["mdl_cells"].filter(arm="unwired_model")["record_id"][0]

    def copied(rows):
        twin = rows.filter(record_id=claim).with_columns(record_id=pl.lit(null))
        return pl.concat([rows.filter(pl.col("record_id") != null), twin])

    return tables | {name: copied(tables[name]) for name in ("mdl_outcomes", "mdl_states")}


def without_one_test_pair(tables, claim):
    """The unpatched model fails on four of the 24 test prompts."""
    ids = tables["mdl_inputs"].filter(readout_split="test")["input_id"][:4].to_list()
    y = pl.when(pl.col("input_id").is_in(ids)).then((pl.col("y") + 1) % 8).otherwise("y")
    return tables | {"mdl_clean": tables["mdl_clean"].with_columns(y=y)}


def about_new_names(tables, claim):
    """Six pairs of names are too few for that."""
    return tables | {"mdl_runs": tables["mdl_runs"].with_columns(covers=pl.lit("new units"))}


def without_embeddings(tables, claim):
    return tables | {"mdl_states": tables["mdl_states"].drop("z_embedding")}


def with_one_family(tables, claim):
    return tables | {
        "mdl_runs": tables["mdl_runs"].with_columns(null_families=pl.lit("unwired_model")),
        "mdl_cells": tables["mdl_cells"].filter(pl.col("arm") != "permuted_answer"),
    }


@pytest.mark.parametrize(
    ("change", "verdict", "kind"),
    [
        (lambda t, claim: spoiled(t, claim, "test", "R", 0.02), "supported", None),
        (lambda t, claim: spoiled(t, claim, "test", "R", 0.12), "unfaithful", "fidelity"),
        (lambda t, claim: spoiled(t, claim, "shift", "N2", 0.15), "shift_unfaithful", "fidelity"),
        (lambda t, claim: spoiled(t, claim, "val", "N1", 0.3), "not_the_claim", "eligibility"),
        (without_one_test_pair, "task_not_solved", "fidelity"),
        (about_new_names, "underpowered", "eligibility"),
        (without_embeddings, "copies_not_checked", "eligibility"),
        (with_one_family, "nulls_not_run", "eligibility"),
        (with_a_perfect_null, "null_competitive", "null_gap"),
    ],
)
def test_each_line_of_the_calibrated_verdict_can_fail(store, tables, change, verdict, kind):
    claim = tc.mdl_verdict(store, run_id=CALIBRATED).filter("best")["record_id"].item()

    rows = tc.mdl_verdict(change(tables, claim), run_id=CALIBRATED)

    assert rows.filter(record_id=claim).select("verdict", "kind").row(0) == (verdict, kind)


def test_a_wrong_candidate_is_unfaithful_and_costs_no_nulls(tmp_path):
    unused = ORACLE.replace("[[1, 6], [2, 6]]", "[[3, 2], [3, 6]]")
    path = study(tmp_path, "search = false", unused)

    assert [row["jobs"] for row in dry_run(path, tmp_path / "store")] == [4]
    assert extract(path, tmp_path / "store", progress=False) == 2

    store = tc.open(tmp_path / "store")
    (row,) = tc.mdl_verdict(store).to_dicts()
    assert (row["verdict"], row["scope"], row["estimate"]) == ("unfaithful", "declared", None)
    assert "R effective: 0 of" in row["reason"]
    assert tc.mdl_accounting(store)["not_run"].to_list() == [0, 19, 19]


def test_shards_in_any_order_share_out_a_run(tmp_path):
    path = study(
        tmp_path, 'design = "locked"\nmaps = ["default_dense", "rank=4"]\nbudgets = 1\nnulls = []'
    )

    written = [extract(path, tmp_path / "store", shard=f"{i}/3", progress=False) for i in (3, 2, 1)]

    store = tc.open(tmp_path / "store")
    assert sum(written) == 3 > max(written)
    assert tc.mdl_verdict(store)["verdict"].to_list() == ["frontier_undefined"] * 8


def test_a_run_without_one_record_is_still_accounted_for(tables):
    status = pl.lit("unevaluable_due_to_disjointness")
    cells = tables["mdl_cells"].with_columns(record_id=pl.lit(None, pl.String), status=status)
    empty = tables | {"mdl_cells": cells}

    assert tc.mdl_accounting(empty, run_id=LOCKED)["unevaluable"].sum() == 4 * 40 + 1
    assert tc.mdl_verdict(empty, run_id=LOCKED).is_empty()


def test_a_missing_tuple_or_cell_is_an_error_that_names_it(store, tables, cli, tmp_path):
    gone = (pl.col("record_id") == "baad13f786d42d8c") & pl.col("tuple_id").is_between(1200, 1202)
    lacking = tables | {"mdl_outcomes": tables["mdl_outcomes"].filter(~gone)}
    with pytest.raises(tc.InputError, match=r"baad13f786d42d8c lacks 3 of its 2039 rows.* 1200"):
        tc.mdl_verdict(lacking)

    shutil.copytree(store.path, tmp_path / "store")
    wanted = {"arm": "random_site", "part": "linear_lowrank"}.items()
    (job,) = (job for job in store.jobs if wanted <= job["settings"].items())
    shutil.rmtree(tmp_path / "store" / "jobs" / job["id"])
    told = cli("analyze", tmp_path / "store", "mdl", status=2).err
    assert "(arm random_site, hypothesis H_true_other, hyper rank=4, budget 1), nor for 7" in told


def test_the_settings_of_the_frontier_change_the_outcome_without_a_model(store, cli):
    flags = "--run-id planted-locked --bin-width 2 --quantile 0.05 0.5 --min-count 4 5 --format csv"

    rows = pl.read_csv(
        io.StringIO(cli("analyze", store.path, "mdl-sensitivity", *flags.split()).out)
    )

    primary = rows.filter(codebook="primary").select("quantile", "min_count", "best_verdict")
    assert primary.rows() == [
        (0.05, 4, "test_gap_lcb_nonpositive"),
        (0.05, 5, "frontier_undefined"),
        (0.5, 4, "supported"),
        (0.5, 5, "frontier_undefined"),
    ]
    assert len(rows) == 8
    assert (
        "takes one number" in cli("analyze", store.path, "mdl", "--min-count", 4, 5, status=2).err
    )
    plain = tc.frontier_verdict(tc.mdl_records(store, run_id=LOCKED, codebook="quantized"))
    stored = tc.mdl_verdict(store, run_id=LOCKED, codebook="quantized")
    assert plain["estimate"].equals(stored["estimate"])


def test_the_report_shows_both_criteria_with_the_warning(store, tmp_path):
    tc.write_report(store, tmp_path / "report.html", figures=tmp_path / "figures")

    report = Report(tmp_path / "report.html")
    assert "Yes. The calibrated criterion supports the hypothesis that" in report.opening
    assert "that the answer is the name that is not repeated." in report.opening
    assert "The published criterion supports none. That is no evidence" in report.opening
    assert "H_rep the answer is the name that is repeated; here Alice" in report.opening
    assert "Why they disagree" in report.said("mdl-summary")
    assert "Published criterion, partial search" in report.said("mdl-summary")
    assert wording_faults(report, tc.open(store)) == []
    assert len(list((tmp_path / "figures").glob("mdl*.svg"))) == 5


def test_a_stopped_mini_run_goes_on_with_the_same_weights(tmp_path, monkeypatch):
    keys = 'design = "locked"\nmaps = "default_dense"\nbudgets = 1\nnulls = "shuffled_pair"'
    path, add_locked = study(tmp_path, keys, setting="mini_ioi"), RunJobs._add_locked
    monkeypatch.setattr(mini, "_EPOCHS", 60)

    def stop_at_the_nulls(self, part, *rest):
        if part.arm != "candidate":
            raise KeyboardInterrupt
        add_locked(self, part, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunJobs, "_add_locked", stop_at_the_nulls)
        extract(path, tmp_path / "store", progress=False)
    monkeypatch.setattr(mini, "_EPOCHS", 0)  # training again would now give another model

    assert extract(path, tmp_path / "store", progress=False) == 1

    store = tc.open(tmp_path / "store")
    said = store.table("mdl_inputs").join(store.table("mdl_clean"), "input_id")
    right = pl.col("y") == pl.when(r=1).then("n2").otherwise("n1")
    assert said.filter(right, family="canonical").height >= 15  # of 24; guessing gives 6
    assert tc.mdl_accounting(store)["configured"].to_list() == [4, 4]
    assert not list(store.path.rglob("*.pt"))
    assert tc.validate(store.path) == []


def test_other_settings_are_refused_by_name_unless_they_replace_the_run(cli, tmp_path):
    def run(seed, *flags, status=0):
        path = study(tmp_path, f"search = false\nnulls = []\nseed = {seed}", ORACLE)
        return cli("extract", path, "--store", tmp_path / "store", *flags, status=status).err

    run(1)
    assert "Nothing to do" in run(1)
    assert "seed was 1 and is now 2" in run(2, status=2)
    run(2, "--replace")

    store = tc.open(tmp_path / "store")
    assert (len(store.jobs), tc.mdl_verdict(store)["verdict"].item()) == (2, "nulls_not_run")


@pytest.mark.parametrize(
    ("keys", "sites", "message"),
    [
        ('maps = "rank=5"', None, "the map 'rank=5' is unknown"),
        ("budgets = [3]", None, "the budget 3 is unknown"),
        ('hypotheses = "H_frist"', None, "did you mean 'H_first'?"),
        ('nulls = "random_site"', None, "random_site is not a null family of calibrated"),
        ("search = false", None, "needs a [mdl.candidate]"),
        ("", "N1 = [[1, 4]]", "has sites for N1, but the variables are N1, N2, R"),
        ("", ORACLE.replace(", [2, 6]", ""), "the same number of sites"),
        ("", ORACLE.replace("[1, 6]", "[1, 5]"), "uses the site [1, 5] twice"),
        ("", ORACLE.replace("[1, 6]", "[0, 6]"), "under calibrated, layers run from 1 to 3"),
        ("subspace = 2", None, "subspaces are learnt in transformers, and planted is none"),
        ("subspace = 2\ndesign = 'locked'", None, "subspace applies only to the design calibrated"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_is_written(cli, tmp_path, keys, sites, message):
    told = cli("extract", study(tmp_path, keys, sites), "--store", tmp_path / "store", status=2).err

    assert message in told
    assert "study.toml" in told
    assert not (tmp_path / "store").exists()
