"""Pythia-70m on the reference prompts: the published values, ours as published, and the defaults.

python benchmarks/representation_published.py REFERENCE STORE
"""

import json
import sys
import tempfile
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_harness import extract

STUDY = """
models = ["pythia-70m"]
[task]
prompts = {}
ranks = {{ low = 1, medium = 2, high = 3, very_high = 4 }}
[[representation.activations]]
sites = ["residual", "mlp", "mlp_pre"]
[[representation.activations]]
sites = ["embedding"]
positions = [1]
"""
VALUE = pl.col("estimate")
PEAKS = {"peak_probe_accuracy": 0.59, "peak_separation": 12.1, "peak_probe_bits": 0.94}
# An analysis with its options, and for each of its published values, how to get ours.
VALUES = [
    ("roles", {}, {"17, 11, 3, 17": VALUE}),
    ("probe", {"site": "embedding"}, {"0.481": VALUE.filter(term="accuracy")}),
    ("probe", {"site": "mlp"}, {"0.55": VALUE.filter(term="accuracy").max()}),
    ("purity", {"site": "embedding"}, {"0.315": VALUE}),
    ("separation", {"site": "embedding"}, {"3.89": VALUE}),
    ("information", {"site": "residual"}, {"0.73": VALUE.filter(term="bits").max()}),
    ("frequency-direction", {"site": "residual"}, {"0.79": VALUE.max()}),
    ("rsa", {"site": "residual"}, {"0.77 to 0.93": VALUE}),
    ("cka", {"site": "embedding"}, {"0.48": VALUE.mean()}),
    ("selectivity", {}, {"0.669": VALUE.mean()}),
    (
        "convergence",
        {},
        {
            "0.79 (low)": VALUE.filter(term="depth", condition="low"),
            "0.72 (very_high)": VALUE.filter(term="depth", condition="very_high"),
        },
    ),
    ("attribution", {}, {"0.44 to 0.54": VALUE.filter(term="attention_share")}),
    (
        "attention",
        {},
        {"1.81 to 1.93": VALUE.filter(term="entropy"), "0.285 to 0.299": VALUE.filter(term="bos")},
    ),
    ("copy-score", {}, {"negligible": VALUE.max()}),
]


def shown(rows: pl.DataFrame, value: pl.Expr) -> str:
    return ", ".join(f"{x:.3g}" for x in rows.select(value).to_series())


def main(reference: Path, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(STUDY.format(json.dumps(str(reference.resolve() / "prompts.parquet"))))
        extract(study, path)
    store = tc.open(path)
    edges = pl.read_parquet(reference / "edges.parquet").filter(model="pythia-70m")
    print("measure | published | as published | default")
    for name, options, values in VALUES:
        flags = [True] if name == "cka" else [True, False]  # the default needs circuits
        results = [tc.analyze(store, name, as_published=flag, **options) for flag in flags]
        for published, value in values.items():
            ours = " | ".join(shown(rows, value) for rows in results)
            print(f"{name} {options or ''} | {published} | {ours}", flush=True)

    tables = {"activations": store.activations, "lens": store.lens, "conditions": store.conditions}
    features = [tc.circuit_features(edges, **tables, as_published=flag) for flag in (True, False)]
    for name, published in PEAKS.items():
        print(name, "|", published, *(f"| {rows[name].mean():.3g}" for rows in features))
    theirs = pl.read_parquet(reference / "features.parquet").rename(
        {"final_prob_correct": "final_prob"}
    )
    as_published, _ = features
    both = as_published.join(theirs, ["model", "condition", "draw"])
    for name in ("convergence_layer", "final_prob"):
        print(
            name,
            "differs from the reference by at most",
            (both[name] - both[f"{name}_right"]).abs().max(),
        )
    for flag in (True, False):
        tests = tc.role_enrichment(store.attention, edges, as_published=flag)
        print(tests.select("role", "estimate", "p_value", as_published=flag))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
