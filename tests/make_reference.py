"""Builds the folder of published results that the tests and benchmarks read.

    ./run python tests/make_reference.py OUT [--from FOLDER]

It clones three public repositories at fixed commits, or finds clones of them in FOLDER under the
repositories' own names. Each file that it makes is checked against a recorded digest. One that
differs is renamed to `NAME.rejected`, and the exit status is 1.
"""

import argparse
import hashlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import polars as pl

import tidycircuits as tc
from tidycircuits_schemas.errors import InputError

MODELS = ["pythia-70m", "pythia-160m", "pythia-410m"]
RANKS = {"low": 1, "medium": 2, "high": 3, "very_high": 4, "control": None}
CONDITIONS = list(RANKS)
DRAWS = [1, 2, 3]

# Where Bayat Makou et al. keep each thing.
CIRCUITS = "LSC_circuit_analysis/02_Phase_Structural/outputs/extraction/circuits"
FEATURES = "LSC_circuit_analysis/04_Phase_Integration/outputs/analysis/unified_per_circuit.csv"
CONTROLS = "LSC_circuit_analysis/05_Phase_Targeted/outputs/analysis"
DISCOVERY = "LSC_circuits/circuit_discovery/circuits"
OUTCOMES = "LSC_circuits/per_example_eval"
SWEEPS = "LSC_circuits/pareto_sweep/sweep_results"
RESULTS = [CIRCUITS, FEATURES, CONTROLS, DISCOVERY, OUTCOMES, SWEEPS]
SEQUENCES = "LSC_data/datasets/matched"
POOLS = "LSC_data/lsc_token_pools/matched"
COUNTS = "pythia_data/pile_frequencies/merged_token_frequencies.csv"


class Repository(NamedTuple):
    url: str
    commit: str
    paths: list[str]  # the files and folders to download

    @property
    def name(self):
        return self.url.rpartition("/")[-1]


UKP = Repository(
    "https://github.com/UKPLab/arxiv2026-phantom-specialization",
    "c52b21fd5baf13dcf9f6f983a58ae488a2583faa",
    [*RESULTS, SEQUENCES, POOLS, COUNTS, "LICENSE", "NOTICE"],
)
MIB = Repository(
    "https://github.com/hannamw/MIB-circuit-track",
    "b759df34433c9e31043ba9e02908ce0bf20e894f",
    ["circuits/ioi-eap-ig.json"],
)
EAP_IG = Repository(
    "https://github.com/hannamw/eap-ig-faithfulness",
    "d42fea6aa2c7acca39007c9c94923770669cb9ae",
    ["data/ioi/gpt2.csv", "data/greater-than/gpt2.csv"],
)
REPOSITORIES = [UKP, MIB, EAP_IG]

CREDITS = f"""\
The Parquet tables are reshaped from, and pythia_70m_low_draw_1.json is copied from,
{UKP.url} (Bayat Makou, Niu, Dutta and Gurevych).
Its LICENSE and NOTICE must go with any copy: MIT at {UKP.commit[:7]}, Apache-2.0 in later commits.

mib-ioi-eap-ig.json is copied from {MIB.url} (Mueller et al.).
Any copy must come with its licence, https://www.apache.org/licenses/LICENSE-2.0.

The CSV files are copied from {EAP_IG.url}
(Hanna, Pezzelle and Belinkov). That repository states no licence: do not pass them on.
"""


def clone(repository, folder):
    """Checks out one commit, and downloads only the files under the repository's paths."""

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=folder, check=True)

    (folder / ".git/info").mkdir(parents=True)
    patterns = "".join(f"/{path}\n" for path in repository.paths)
    (folder / ".git/info/sparse-checkout").write_text(patterns)
    git("init", "--quiet")
    git("config", "core.sparseCheckout", "true")
    git("config", "core.autocrlf", "false")
    git("remote", "add", "origin", repository.url)
    git("fetch", "--depth=1", "--filter=blob:none", "origin", repository.commit)
    git("checkout", "--quiet", repository.commit)


def clone_all(folder):
    for repository in REPOSITORIES:
        try:
            clone(repository, folder / repository.name)
        except (OSError, subprocess.CalledProcessError) as error:  # the others may still be had
            print(f"Cannot get {repository.url} at {repository.commit}: {error}", file=sys.stderr)
    return folder


def read_json(path):
    return json.loads(path.read_bytes())


def read_results(path, **names):
    """The rows of our models in one of the authors' CSV files, with draws as numbers."""
    rows = pl.read_csv(path, infer_schema_length=None).rename(names)
    draws = pl.col("^(test_)?draw$").str.strip_prefix("draw_").cast(pl.Int32)
    return rows.filter(pl.col("model").is_in(MODELS)).with_columns(draws)


def in_paths(model):
    return model.replace("-", "_")


def conditions(root):
    return pl.DataFrame({"condition": CONDITIONS, "rank": list(RANKS.values())})


def edges(root):
    circuits = pl.DataFrame(
        product(MODELS, CONDITIONS, DRAWS), schema=["model", "condition", "draw"], orient="row"
    )
    files = [
        root / CIRCUITS / f"{in_paths(model)}_{condition}_draw_{draw}.json"
        for model, condition, draw in circuits.rows()
    ]
    with tempfile.TemporaryDirectory() as folder:
        tc.import_files(Path(folder, "store"), files)
        rows = tc.open(Path(folder, "store")).edges
    rows = rows.select(*circuits.columns, "src", "dst").cast(dict(circuits.schema))
    return circuits.join(rows, circuits.columns, maintain_order="left_right")


def outcomes(root):
    rows = []
    for model, condition, draw, test_condition in product(MODELS, CONDITIONS, DRAWS, CONDITIONS):
        folder = root / OUTCOMES / in_paths(model) / condition / f"draw_{draw}"
        rows += [
            {
                "model": model,
                "condition": condition,
                "draw": draw,
                "test_condition": test_condition,
                "test_draw": draw,
                "prompt": example["example_idx"],
                "correct": example["correct"],
                "top5": example["top5_correct"],
                "prob": example["correct_prob"],
                "prediction": example["top1_prediction"],
            }
            for example in read_json(folder / f"{test_condition}.json")["examples"]
        ]
    return pl.DataFrame(rows, schema_overrides={"prob": pl.Float32})


METRIC_KEYS = {
    "model": pl.String,
    "kind": pl.String,
    "condition": pl.String,
    "draw": pl.Int32,
    "sharing": pl.Int32,
    "replicate": pl.Int32,
    "test_condition": pl.String,
    "test_draw": pl.Int32,
    "ablation": pl.String,
    "granularity": pl.String,
}
METRIC_NAMES = ["accuracy", "top5_accuracy", "prob", "kl"]


def one_row_per_metric(rows, kind, ablation="resample", granularity="edge", sharing=None):
    """Turns a column for each metric into rows. The test draw is the circuit's, unless given."""
    labels = {"kind": kind, "ablation": ablation, "granularity": granularity, "sharing": sharing}
    keys = {name: pl.lit(labels.get(name)) for name in METRIC_KEYS} | {"test_draw": pl.col("draw")}
    rows = rows.with_columns(**{name: key for name, key in keys.items() if name not in rows})
    present = [name for name in METRIC_NAMES if name in rows]
    return rows.cast(METRIC_KEYS).unpivot(present, index=list(METRIC_KEYS), variable_name="metric")


def discovery_results(root):
    """What was measured with each circuit: the full model, the circuit, and its complement."""
    full, discovered, complement = [], [], []
    for model, condition, draw in product(MODELS, CONDITIONS, DRAWS):
        folder = root / DISCOVERY / in_paths(model) / condition / f"draw_{draw}"
        results = read_json(folder / "metrics.json")
        own_test = {"model": model, "test_condition": condition, "test_draw": draw}
        circuit = {"model": model, "condition": condition, "draw": draw}
        full.append(own_test | results["base_metrics"])
        complement.append(circuit | own_test | results["ablation_metrics"])
        for test_condition in CONDITIONS:
            measured = results["cross_band"][test_condition]["circuit"]
            discovered.append(circuit | {"test_condition": test_condition} | measured)
    names = {"mean_correct_prob": "prob", "kl_div": "kl"}
    return [
        pl.DataFrame(rows).rename(names, strict=False) for rows in (full, discovered, complement)
    ]


def metrics(root):
    def control(name, **names):
        return read_results(root / CONTROLS / f"{name}.csv", **names)

    full, discovered, complement = discovery_results(root)
    other_draws = control("cross_draw_eval", band="condition", source_draw="draw")
    other_draws = other_draws.filter(pl.col("draw") != pl.col("test_draw"))
    cores = control("threshold_eval_results", test_band="test_condition", threshold_k="sharing")
    padded = control("cross_band_eval_results", test_band="test_condition", k_sample="replicate")
    by_source = control(
        "source_vs_edge_comparison",
        test_band="test_condition",
        source_level_acc="accuracy",
        source_level_top5="top5_accuracy",
    )
    zeroed = control(
        "zero_ablation_edge_cross_band", source_band="condition", test_band="test_condition"
    )
    zeroed_cores = control("zero_ablation_edge_universal", test_band="test_condition")
    in_all = len(CONDITIONS)
    return pl.concat(
        [
            one_row_per_metric(full, "full"),
            one_row_per_metric(discovered, "discovered"),
            one_row_per_metric(other_draws.with_columns(test_condition="condition"), "discovered"),
            one_row_per_metric(complement, "complement"),
            one_row_per_metric(cores, "core"),
            one_row_per_metric(padded.filter(circuit_type="random"), "core_plus_random"),
            # The authors do not say which ablation gave the values at source level.
            one_row_per_metric(by_source, "core", granularity="source", sharing=in_all),
            one_row_per_metric(zeroed, "discovered", ablation="zero"),
            one_row_per_metric(zeroed_cores, "core", ablation="zero", sharing=in_all),
        ]
    )


BOS = 0
N_REPEATED = 5  # the last tokens of a prompt, which its twin replaces
SEED_AND_SIZE = {"train": (42, 256), "test": (123, 225)}


def prompt_pairs(examples, pool, seed, size):
    """The pairs that the authors drew as they ran, and did not save.

    One generator shuffles the examples, and then draws each one's twin and wrong answer in turn.
    """
    generator = random.Random(seed)
    shuffled = list(examples)
    generator.shuffle(shuffled)
    for prompt, example in enumerate(shuffled[:size]):
        clean = example["token_ids"]
        answer = example["target_token_id"]
        ending = generator.sample([token for token in pool if token not in clean], N_REPEATED)
        wrong = generator.choice([token for token in pool if token != answer])
        yield {
            "prompt": prompt,
            "clean": [BOS, *clean],
            "corrupt": [BOS, *clean[:-N_REPEATED], *ending],
            "answer": answer,
            "wrong": wrong,
        }


def prompts(root):
    rows = []
    for condition in CONDITIONS:
        tokens = read_json(root / POOLS / f"lsc_pool_{condition}.json")["tokens"]
        pool = [token["token_id"] for token in tokens]
        for draw, split in product(DRAWS, SEED_AND_SIZE):
            file = root / SEQUENCES / f"draw_{draw}" / condition / f"{split}.json"
            pairs = prompt_pairs(read_json(file)["examples"], pool, *SEED_AND_SIZE[split])
            key = {"condition": condition, "draw": draw, "split": split}
            rows += [key | pair for pair in pairs]
    return pl.DataFrame(rows)


def features(root):
    return read_results(root / FEATURES, band="condition")


def sweep(root):
    rows = []
    for model in MODELS:
        results = read_json(root / SWEEPS / in_paths(model) / "pareto_analysis.json")
        rows += [{"model": model} | point for point in results["sweep_points"]]
    return pl.DataFrame(rows).select(
        "model", "threshold", "n_edges", "kl_div", "accuracy", "retention", "is_pareto_optimal"
    )


def token_counts(root):
    rows = pl.read_csv(root / COUNTS, columns=["token_id", "count"], infer_schema=False)
    return rows.cast(pl.Int64).sort("token_id")


TABLES = {
    f"{table.__name__}.parquet": table
    for table in (conditions, edges, outcomes, metrics, prompts, features, sweep, token_counts)
}
COPIES = {
    "pythia_70m_low_draw_1.json": (UKP, f"{CIRCUITS}/pythia_70m_low_draw_1.json"),
    "mib-ioi-eap-ig.json": (MIB, "circuits/ioi-eap-ig.json"),
    "ioi-gpt2.csv": (EAP_IG, "data/ioi/gpt2.csv"),
    "greater-than-gpt2.csv": (EAP_IG, "data/greater-than/gpt2.csv"),
    "LICENSE": (UKP, "LICENSE"),
    "NOTICE": (UKP, "NOTICE"),
}
RECORDED = {
    "conditions.parquet": "5 rows, 82b3df8e2a2543c1",
    "edges.parquet": "80955 rows, 7485c52f02e71028",
    "outcomes.parquet": "50625 rows, 05a831b0603a79bb",
    "metrics.parquet": "2925 rows, d904ded33c892636",
    "prompts.parquet": "7215 rows, 3565a80fadbb45fb",
    "features.parquet": "36 rows, 6443953b661cb9de",
    "sweep.parquet": "33 rows, 4c049f03bef47fc0",
    "token_counts.parquet": "50063 rows, 541ecf394f17d331",
    "pythia_70m_low_draw_1.json": "148529 bytes, a6f03343a7d123ba",
    "mib-ioi-eap-ig.json": "2377538 bytes, 2665ef9e7609f4ab",
    "ioi-gpt2.csv": "262312 bytes, a3de03844889e044",
    "greater-than-gpt2.csv": "107062 bytes, 05f0479c0f519883",
}


def fingerprint(path):
    """A file's size and digest. A table's ignores row order, and floats beyond ten digits."""
    if path.suffix != ".parquet":
        content = path.read_bytes()
        return f"{len(content)} bytes, {hashlib.sha256(content).hexdigest()[:16]}"
    table = pl.read_parquet(path)
    rows = sorted(
        json.dumps([f"{value:.10g}" if isinstance(value, float) else value for value in row])
        for row in table.iter_rows()
    )
    content = json.dumps([table.columns, rows]).encode()
    return f"{len(rows)} rows, {hashlib.sha256(content).hexdigest()[:16]}"


def write(name, clones, out):
    if name in TABLES:
        TABLES[name](clones / UKP.name).write_parquet(out / name)
    else:
        repository, path = COPIES[name]
        shutil.copyfile(clones / repository.name / path, out / name)


def build(clones, out):
    """Makes and checks every file, and returns what is wrong, by the file's name."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "CREDITS").write_text(CREDITS)
    problems = {}
    for name in [*TABLES, *COPIES]:
        try:
            write(name, clones, out)
        except (OSError, KeyError, ValueError, InputError, pl.exceptions.PolarsError) as error:
            problems[name] = f"cannot be made ({type(error).__name__}: {error})"
            continue
        if name in RECORDED and fingerprint(out / name) != RECORDED[name]:
            problems[name] = f"has {fingerprint(out / name)}, but should have {RECORDED[name]}"
            (out / name).replace(out / f"{name}.rejected")
    return problems


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    parser.add_argument("--from", dest="clones", type=Path, metavar="FOLDER", help="has the clones")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        problems = build(options.clones or clone_all(Path(folder)), options.out)
    for name, problem in problems.items():
        print(f"{name} {problem}", file=sys.stderr)
    if problems:
        print("The tests and benchmarks that read these files cannot pass.", file=sys.stderr)
        return 1
    print(f"Every file is as recorded. export TIDYCIRCUITS_REFERENCE={options.out.resolve()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
