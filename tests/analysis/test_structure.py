from itertools import combinations

import networkx as nx
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidycircuits as tc
from designs import EDGES, MODELS, edge_frame, random_circuits, term

COUNTS = ("edges", "active_heads", "degree", "diameter", "path_length", "pieces")


def as_sets(edges, *key):
    return {
        k: {EDGES.index(e) for e in part.select("src", "dst").rows()}
        for k, part in edges.partition_by(key, as_dict=True).items()
    }


@given(seed=st.integers(0, 999))
def test_overlaps_equal_python_sets(seed):
    circuits = random_circuits(3, 2, specific=0.5, seed=seed)

    pairs = tc.pairwise_overlap(edge_frame(circuits))

    assert len(pairs) == 15
    for pair in pairs.to_dicts():
        a, b = (
            circuits[pair["condition"], pair["draw"]],
            circuits[pair["other_condition"], pair["other_draw"]],
        )
        expected = [len(a & b) / n for n in (len(a | b), (len(a) + len(b)) / 2, len(a), len(b))]
        assert [
            pair[name] for name in ("jaccard", "dice", "containment", "other_containment")
        ] == pytest.approx(expected)


def test_random_circuits_overlap_at_the_chance_level_which_needs_a_shape():
    edges = edge_frame(random_circuits(8, 4))

    known = tc.mean_overlap(edges, models=MODELS)
    unknown = tc.mean_overlap(edges)

    assert known["chance"].to_list() == pytest.approx(known["estimate"].to_list(), abs=0.005)
    assert unknown["chance"].is_null().all()
    assert "shape is unknown" in unknown["reason"][0]


@given(seed=st.integers(0, 999))
def test_set_operations_equal_python_sets(seed):
    circuits = random_circuits(3, 3, specific=0.3, seed=seed)
    edges = edge_frame(circuits)
    by_draw = {d: [kept for (_, draw), kept in circuits.items() if draw == d] for d in (1, 2, 3)}

    cores = {(d,): set.intersection(*sets) for d, sets in by_draw.items()}
    assert as_sets(tc.combine_circuits(edges), "draw") == cores
    assert as_sets(tc.combine_circuits(edges, at_least="any"), "draw")[2,] == set.union(*by_draw[2])
    votes = set.union(
        *(circuits["c1", a] & circuits["c1", b] for a, b in combinations([1, 2, 3], 2))
    )
    assert (
        as_sets(tc.combine_circuits(edges, over="draw", at_least="majority"), "condition")["c1",]
        == votes
    )
    assert as_sets(tc.outside_core(edges), "condition", "draw") == {
        k: v - cores[k[1:]] for k, v in circuits.items()
    }
    rest = as_sets(tc.complement_circuits(edges, models=MODELS), "condition", "draw")
    assert rest == {cell: set(range(len(EDGES))) - kept for cell, kept in circuits.items()}


def test_a_core_can_be_imported_as_circuits(cli, tmp_path):
    edge_frame(random_circuits(specific=0.5)).write_csv(tmp_path / "edges.csv")
    store = tmp_path / "store"
    cli("import", store, tmp_path / "edges.csv")

    (tmp_path / "core.csv").write_text(
        cli("analyze", store, "combine", "--at-least", 3, "--format", "csv").out
    )
    cli("import", store, tmp_path / "core.csv")

    cores = tc.open(store).circuits.filter(kind="core")
    expected = tc.analyze(tc.open(store), "sharing").filter(level=3, term="edges_at_least")
    assert cores.select("condition", "draw", "sharing").rows() == [(None, d, 3) for d in (1, 2, 3)]
    assert cores["n_edges"].mean() == pytest.approx(expected["estimate"].item())


def test_topology_and_hubs_equal_networkx():
    kept = np.random.default_rng(0).choice(len(EDGES), 30, replace=False)
    edges = edge_frame({("a", 1): kept})
    graph = nx.DiGraph([EDGES[i] for i in kept])

    features = tc.circuit_features(edges).row(0, named=True)
    hub = tc.hubs(edges, top=1)

    plain = graph.to_undirected()
    largest = plain.subgraph(max(nx.connected_components(plain), key=len))
    expected = (
        nx.density(graph),
        nx.average_clustering(plain),
        nx.diameter(largest),
        nx.average_shortest_path_length(largest),
    )
    assert [
        features[name] for name in ("density", "clustering", "diameter", "path_length")
    ] == pytest.approx(expected)
    assert (
        hub["estimate"].item()
        == graph.degree[hub["node"].item()]
        == max(dict(graph.degree).values())
    )


def test_hubs_are_counted_by_hand():
    chain = [("input", "m0"), ("m0", "m1"), ("m1", "logits")]
    draws = {1: chain, 2: [*chain, ("m0", "logits")]}
    rows = [("a", draw, *edge) for draw, edges in draws.items() for edge in edges]
    edges = pl.DataFrame(rows, ["condition", "draw", "src", "dst"], orient="row")

    degree = tc.hubs(edges, top=3)
    betweenness = tc.hubs(edges, measure="betweenness", top=2)

    assert degree.select("node", "estimate").rows() == [("m0", 2.5), ("m1", 2), ("logits", 1.5)]
    # Of the 6 ordered pairs of other nodes, m0 lies between 2; m1 too, until m0 skips it.
    assert betweenness["node"].to_list() == ["m0", "m1"]
    assert betweenness["estimate"].to_list() == pytest.approx([2 / 6, 1 / 6])


def replicated(n_orders, seed=0):
    """Each level flips the edges of the one above it with its own probability."""
    random = np.random.default_rng(seed)
    parts = []

    def flip(kept, rate):
        return kept ^ (random.random(len(EDGES)) < rate)

    base = flip(np.zeros(len(EDGES), bool), 0.5)
    for c in range(8):
        condition = flip(base, 0.02)
        for d in range(1, 5):
            cell = flip(condition, 0.04)
            parts += [
                edge_frame({(f"c{c}", d): np.flatnonzero(flip(cell, 0.03))}).with_columns(seed=s)
                for s in range(n_orders)
            ]
    return pl.concat(parts)


def test_the_noise_floor_recovers_planted_parts_and_counts_cells():
    floor = tc.noise_floor(replicated(3))

    # Two circuits differ in a share x of the edges, so their dissimilarity is 2x / (1 + x).
    differing = (1 - np.cumprod([0.94**2, 0.92**2, 0.96**2])) / 2
    planted = np.diff(2 * differing / (1 + differing), prepend=0)
    assert floor["term"].to_list() == ["order", "draw", "condition"]
    assert floor["estimate"].to_list() == pytest.approx(planted, abs=0.02)
    assert floor["n"].to_list() == [32] * 3
    assert (floor["conf_low"] > 0).all()


def test_copies_of_a_circuit_add_no_evidence_and_without_replicates_there_is_no_floor():
    edges = replicated(1)
    copies = pl.concat([edges.with_columns(seed=seed) for seed in range(3)])

    alone = tc.noise_floor(edges)
    gap = term(tc.jaccard_gap(edges), "gap")

    for result in (alone, tc.noise_floor(copies)):
        for column in ("estimate", "std_error", "p_value", "n"):
            assert term(result, "condition")[column] == pytest.approx(gap[column])
    assert "another seed" in term(alone, "order")["reason"]


def test_what_could_only_be_one_is_not_reported():
    one_draw = tc.draw_stability(edge_frame(random_circuits(4, 1)))
    two_conditions = tc.core_summary(edge_frame(random_circuits(2, 3)))
    one_circuit = tc.core_summary(edge_frame(random_circuits(1, 1)))

    assert one_draw["estimate"].is_null().all()
    assert "one draw" in one_draw["reason"][0]
    assert term(two_conditions, "majority_jaccard")["estimate"] is None
    assert one_circuit.drop_nulls("estimate")["term"].to_list() == ["core_edges"]


@pytest.mark.parametrize(
    "verb",
    [
        tc.jaccard_gap,
        tc.jaccard_by,
        tc.self_overlap,
        tc.noise_floor,
        tc.mean_overlap,
        tc.circuit_size,
        tc.sharing_levels,
        tc.core_summary,
        tc.draw_stability,
        tc.anatomy,
        tc.hubs,
    ],
)
def test_intervals_of_erratic_circuits_stay_in_range_and_hold_their_estimates(verb):
    random = np.random.default_rng(0)
    kept = [range(2), range(60), range(len(EDGES))]
    circuits = {
        (c, d): {*kept[d], *random.choice(len(EDGES), 4).tolist()} for c in "abc" for d in range(3)
    }

    rows = verb(edge_frame(circuits)).drop_nulls("conf_low").to_dicts()

    assert rows
    for row in rows:
        is_count = any(word in row["term"] for word in COUNTS)
        least = -1 if row["term"] in ("gap", "condition") else 0
        most = np.inf if is_count else 1
        assert least <= row["conf_low"] <= row["estimate"] <= row["conf_high"] <= most, row
        assert row["conf_low"] < row["conf_high"] or row["reason"], row
