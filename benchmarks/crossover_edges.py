"""Which edges carry the crossover in KL of `low` and `very_high`, in the example `lsc-nested`?

    python benchmarks/crossover_edges.py FOLDER [--store STORE] [--model MODEL ...]

In each draw, the two circuits of the middle size trade some of the edges that only one of them has,
and are scored on both conditions. Trading all would turn the crossover into minus itself, so a set
carries half of what it takes away. Finished draws are kept in FOLDER.
"""

import argparse
from pathlib import Path

import polars as pl
from scipy import stats

import tidycircuits as tc
import tidycircuits_harness as harness
from tidycircuits.io.formats.flat_tables import to_markdown
from tidycircuits.verbs.structure.sets import EDGE

PAIR = ("low", "very_high")
N_PROMPTS = 100  # of each test set
RECURRING = "that recur in the other draws"
RANDOM = "as many at random"


def leads(edges: pl.DataFrame) -> pl.DataFrame:
    """For each edge, the share of draws in which `low` has it, minus that for `very_high`."""
    sign = pl.when(condition=PAIR[0]).then(1).otherwise(-1)
    return edges.group_by(EDGE).agg(lead=sign.sum() / edges["draw"].n_unique()).sort(EDGE)


def traded_sets(edges: pl.DataFrame, draw: int, n_layers: int) -> dict[str, pl.DataFrame]:
    """Of one draw's differing edges. Only the other draws say which of them recur."""
    differing = leads(edges.filter(draw=draw)).filter(pl.col("lead") != 0)
    elsewhere = leads(edges.filter(pl.col("draw") != draw)).rename({"lead": "elsewhere"})
    differing = differing.join(elsewhere, EDGE, "left", maintain_order="left").fill_null(0)
    recurs = pl.col("lead") * pl.col("elsewhere") > 0.5
    mlp_layer = pl.col("dst").str.extract(r"^m(\d+)$").cast(int)
    chosen = {
        "none": pl.lit(False),
        RECURRING: recurs,
        RANDOM: recurs.shuffle(seed=draw).over("lead"),
        "into heads": pl.col("dst").str.starts_with("a"),
        "into the first half of the MLPs": mlp_layer < n_layers / 2,
        "into the second half": mlp_layer >= n_layers / 2,
        "into the logits": pl.col("dst") == "logits",
    }
    return {name: differing.filter(rows).select(EDGE) for name, rows in chosen.items()}


def crossovers(store: tc.Store, model, edges: pl.DataFrame, draw: int) -> pl.DataFrame:
    """A row for each set of edges, with the crossover after it was traded."""
    n_layers = store.models.filter(model=edges["model"][0])["n_layers"].item()
    sets = traded_sets(edges, draw, n_layers)
    circuits = []
    for name, traded in sets.items():
        for condition in PAIR:
            own = edges.filter(draw=draw, condition=condition).select(EDGE)
            toggled = pl.concat([own, traded]).unique(keep="none")
            circuits.append(toggled.with_columns(condition=pl.lit(condition), variant=pl.lit(name)))
    prompts = store.prompts.filter(pl.col("condition").is_in(PAIR), draw=draw, split="test")
    prompts = prompts.group_by("condition", maintain_order=True).head(N_PROMPTS)
    prompts = prompts.select("condition", "clean", "corrupt", "answer")

    outcomes = harness.evaluate(
        model, pl.concat(circuits), prompts, baselines=False, progress=False
    )

    is_own = pl.col("condition") == pl.col("test_condition")
    loss = pl.col("kl").filter(~is_own).mean() - pl.col("kl").filter(is_own).mean()
    after = dict(pl.DataFrame(outcomes).group_by("variant").agg(loss).rows())
    rows = [(name, len(traded), after[name]) for name, traded in sets.items()]
    return pl.DataFrame(rows, ["traded", "edges", "crossover"], orient="row")


def with_interval(values: pl.Series) -> str:
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    return f"{values.mean():z.3f} ({low:z.3f}, {high:z.3f})"


def column(draws: list[pl.DataFrame]) -> dict[str, str]:
    before = pl.col("crossover").filter(traded="none").first()
    rows = pl.concat(one.with_columns(carried=(before - pl.col("crossover")) / 2) for one in draws)
    n_differing = rows.filter(pl.col("traded").str.starts_with("into"))["edges"].sum() / len(draws)
    cells = {"all": f"{n_differing:,.0f}: {with_interval(rows.filter(traded='none')['crossover'])}"}
    for some in rows.filter(pl.col("traded") != "none").partition_by("traded"):
        cells[some["traded"][0]] = f"{some['edges'].mean():,.0f}: {with_interval(some['carried'])}"
    recurring, random = (rows.filter(traded=name)["carried"] for name in (RECURRING, RANDOM))
    return cells | {"recurring minus random": with_interval(recurring - random)}


def busiest_nodes(edges: pl.DataFrame) -> str:
    """Of the edges that one condition has in over half of the draws more than the other."""
    recurring = leads(edges).filter(pl.col("lead").abs() > 0.5)
    said = []
    for condition, side in zip(PAIR, (1, -1), strict=True):
        own = recurring.filter(pl.col("lead").sign() == side)
        counts = pl.concat([own["src"], own["dst"]]).value_counts()
        top = counts.sort("count", "src", descending=True).head(4).rows()
        said.append(f"{condition} {len(own)}, at " + ", ".join(f"{n} ({k})" for n, k in top))
    return "; ".join(said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--store", default="lsc-nested")
    parser.add_argument("--model", nargs="+")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    store, columns = tc.open(options.store), {}

    for name in options.model or store.models["model"]:
        edges = store.edges.filter(pl.col("condition").is_in(PAIR), kind="discovered", model=name)
        edges = edges.filter(size=edges["size"].unique().median())
        files = {d: options.folder / f"{name}-{d}.csv" for d in edges["draw"].unique().sort()}
        model = None
        for draw, file in files.items():
            if not file.exists():
                model = model or harness.load(name)
                crossovers(store, model, edges, draw).write_csv(file)
        columns[name] = column([pl.read_csv(file) for file in files.values()])
        print(f"{name}: {busiest_nodes(edges)}", flush=True)

    labels = list(next(iter(columns.values())))
    table = {"edges": labels} | {name: list(cells.values()) for name, cells in columns.items()}
    print(to_markdown(pl.DataFrame(table)))


if __name__ == "__main__":
    main()
