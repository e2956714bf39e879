"""Coverage and false rejections of the Jaccard gap, on edges with real dependence.

    PYTHONPATH=tests ./run python benchmarks/structure_calibration.py REFERENCE --scores FILE.npz

Circuits are the top 100 edges of resampled means of per-prompt EAP scores on Pythia-70m, from the
reference prompts of `low` and `very_high`. The scores take a minute, and are kept in `--scores`.
Exits with 1 if a rate is outside its limits.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl
from tabulate import tabulate

from dependent_edges import Design, coverage, findings, noisier

BANDS = ("low", "very_high")
COVERS = (0.93, 0.98)
COVERS_NO_GAP = (0.93, 0.995)
MOST_REJECTED = 0.07
MOST_UNFLAGGED_IN_THREE_DRAWS = 0.25  # too few to tell unequal noise reliably


def per_prompt_scores(reference):
    import torch

    from tidycircuits_harness.discovery.attribution import attribute
    from tidycircuits_harness.engine.batch import prepare_chunks
    from tidycircuits_harness.models.loading import load_model
    from tidycircuits_harness.models.sources import find_model

    model = load_model(find_model("pythia-70m", Path()), torch.device("cpu"))[0]
    train = pl.read_parquet(reference / "prompts.parquet").filter(split="train", draw=1)
    by_band = {band: [] for band in BANDS}
    for row in train.filter(pl.col("condition").is_in(BANDS)).sort("prompt").to_dicts():
        batches = prepare_chunks(model, [row["clean"]], [row["corrupt"]])
        scores = attribute(model, batches, [[row["answer"]]], [[row["wrong"]]])
        by_band[row["condition"]].append(scores[model.graph.full()])
    return by_band


def intervals(low, high, n_studies):
    """Halves of a band's prompts are populations of their own, which gives up to five."""
    five = [low[:128], high[:128], low[128:], high[128:], np.vstack([low[:64], high[:64]])]
    designs = {
        "2 × 3": (Design([low, high], 3, [96] * 2), COVERS),
        "2 × 6": (Design([low, high], 6, [96] * 2), COVERS),
        "2 × 20": (Design([low, high], 20, [96] * 2), COVERS),
        "4 × 10": (Design(five[:4], 10, [64] * 4), COVERS),
        "5 × 3": (Design(five, 3, [64] * 5), COVERS),
        "2 × 6, no gap": (Design([low] * 2, 6, [96] * 2), COVERS_NO_GAP),
        "4 × 10, no gap": (Design([low] * 4, 10, [96] * 4), COVERS_NO_GAP),
        "5 × 3, no gap": (Design([low] * 5, 3, [96] * 5), COVERS_NO_GAP),
    }
    for name, (design, limits) in designs.items():
        truth = design.truth()
        covered = coverage(design.gaps(n_studies), truth)
        passed = limits[0] <= covered["gap"] <= limits[1] and min(covered.values()) >= limits[0]
        rates = {f"{term} covered": rate for term, rate in covered.items()}
        yield {"design": name, "true gap": truth["gap"], **rates, "passed": passed}


def confounds(low, n_studies):
    """One population. The designs that keep their test lie just within the limits."""
    designs = {
        "256 against 64, 2 × 6": (Design([low] * 2, 6, [256, 64]), False),
        "256 against 64, 2 × 10": (Design([low] * 2, 10, [256, 64]), False),
        "256 against 223, 2 × 6": (Design([low] * 2, 6, [256, 223]), True),
        "256 against 223, 2 × 20": (Design([low] * 2, 20, [256, 223]), True),
        "all 256 shared, 5 × 3": (Design([low] * 5, 3, [256] * 5, 256), False),
        "32 of 256 shared, 2 × 6": (Design([low] * 2, 6, [256] * 2, 32), False),
        "2 of 256 shared, 2 × 6": (Design([low] * 2, 6, [256] * 2, 2), True),
        "3 of 256 shared, 5 × 3": (Design([low] * 5, 3, [256] * 5, 3), True),
    }
    for name, (design, keeps_test) in designs.items():
        # The most sharing that is allowed gives nearly 7%, which takes more studies to tell.
        repeats = 5 if keeps_test and design.n_shared else 1
        rejected = findings(design.gaps(repeats * n_studies))["rejected"].mean()
        # The prompts alone decide whether there is a test, so a few studies show it.
        tested = findings(design.gaps(10, prompts=design.prompts()))["tested"].mean()
        yield {
            "discovery prompts": name,
            "rejected, prompts unknown": rejected,
            "tested, prompts known": tested,
            "passed": tested == keeps_test and (not tested or rejected <= MOST_REJECTED),
        }


def noise(low, n_studies):
    """Equal counts. Some conditions have more noise around the same mean scores."""
    designs = {
        "equal, 2 × 6": (Design([low] * 2, 6, [256] * 2), True),
        "equal, 4 × 10": (Design([low] * 4, 10, [256] * 4), True),
        "equal, 5 × 3": (Design([low] * 5, 3, [256] * 5), True),
        "1.5 times, 2 × 6": (Design([low, noisier(low, 1.5)], 6, [256] * 2), False),
        "1.5 times, 2 × 10": (Design([low, noisier(low, 1.5)], 10, [256] * 2), False),
        "twice, 2 × 6": (Design([low, noisier(low, 2)], 6, [256] * 2), False),
        "twice in two of 5 × 3": (Design([low] * 3 + [noisier(low, 2)] * 2, 3, [256] * 5), False),
    }
    for name, (design, equal) in designs.items():
        studies = findings(design.gaps(n_studies))
        unwarned = (studies["rejected"] & ~studies["flagged"]).mean()
        row = {
            "noise": name,
            "rejected": studies["rejected"].mean(),
            "flagged": studies["flagged"].mean(),
            "flagged, of rejected": studies.filter("rejected")["flagged"].mean(),
            "rejected unflagged": unwarned,
        }
        if equal:
            passed = unwarned <= MOST_REJECTED and row["flagged"] <= MOST_REJECTED
        elif design.n_draws == 3:
            passed = unwarned <= MOST_UNFLAGGED_IN_THREE_DRAWS
        else:
            passed = unwarned <= MOST_REJECTED
        yield row | {"passed": passed}


def single_edges(low, high, n_studies):
    """The edges that `presence_differences` names. Unequal noise changes the circuits for real."""
    designs = {
        "one population, 2 × 6": Design([low] * 2, 6, [256] * 2),
        "one population, 2 × 10": Design([low] * 2, 10, [256] * 2),
        "one population, 2 × 20": Design([low] * 2, 20, [256] * 2),
        "two, 2 × 6": Design([low, high], 6, [256] * 2),
        "two, 2 × 10": Design([low, high], 10, [256] * 2),
        "two, 2 × 20": Design([low, high], 20, [256] * 2),
        "twice the noise, 2 × 10": Design([low, noisier(low, 2)], 10, [256] * 2),
    }
    for name, design in designs.items():
        studies = design.named_edges(n_studies)
        yield {
            "single edges": name,
            "any named": (studies["named"] > 0).mean(),
            "named": studies["named"].mean(),
            "false, of named": studies["false"].mean(),
            "passed": studies["false"].mean() <= MOST_REJECTED,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path, help="the folder of published tables")
    parser.add_argument("--scores", type=Path, required=True, help="a .npz file, made if missing")
    parser.add_argument("--runs", type=int, default=1000, help="simulated studies per design")
    parser.add_argument("--only", choices=["intervals", "confounds", "noise", "edges"])
    options = parser.parse_args()

    if not options.scores.exists():
        scores = per_prompt_scores(options.reference)
        with options.scores.open("wb") as file:
            np.savez(file, **scores)
    low, high = (np.load(options.scores)[band] for band in BANDS)
    parts = {
        "intervals": intervals(low, high, options.runs),
        "confounds": confounds(low, options.runs),
        "noise": noise(low, options.runs),
        "edges": single_edges(low, high, options.runs),
    }
    failed = []
    for name, part in parts.items():
        if options.only not in (None, name):
            continue
        rows = list(part)
        print(tabulate(rows, headers="keys", floatfmt=".3f", tablefmt="github"), "\n", flush=True)
        failed += [f"{name}: {next(iter(row.values()))}" for row in rows if not row["passed"]]
    if failed:
        sys.exit("\n".join(["Outside the limits:", *failed]))


if __name__ == "__main__":
    main()
