import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidycircuits_schemas.graph import Graph, edge_fault, known_graph, prune_dead_ends


@pytest.mark.parametrize(
    ("graph", "joint", "split"),
    [
        (known_graph("pythia-70m"), 1_324, 3_580),
        (known_graph("EleutherAI/pythia-160m-deduped"), 11_467, 32_347),
        (known_graph("gpt2"), 11_611, 32_491),
        (Graph(1, 2, parallel=False), 9, 13),
    ],
)
def test_graphs_have_their_published_sizes(graph, joint, split):
    assert graph.n_edges() == graph.full().sum() == joint
    assert graph.n_edges(split=True) == split


def test_large_graphs_have_their_published_sizes():
    assert known_graph("pythia-410m").n_edges() == 80_581
    assert Graph(32, 32, parallel=False).n_edges(split=True) == 1_592_881


@pytest.mark.parametrize("parallel", [True, False])
def test_names_are_accepted_exactly_for_the_edges_of_the_graph(parallel):
    graph = Graph(2, 2, parallel)

    accepted = {(s, d) for s in graph.nodes for d in graph.nodes if not edge_fault(s, d, graph)}

    assert accepted == set(graph.edges(graph.full()))
    assert (("a0.h1", "m0") in accepted) != parallel


def test_pruning_drops_a_chain_that_never_reaches_the_logits():
    graph = Graph(3, 1, parallel=True)
    keep = graph.mask([("input", "m0"), ("m0", "m1"), ("m1", "m2"), ("input", "logits")])

    assert graph.edges(prune_dead_ends(keep)) == [("input", "logits")]


@given(seed=st.integers(0, 9999), density=st.floats(0.05, 0.6))
def test_pruning_equals_removing_loose_edges_until_none_is_left(seed, density):
    graph = Graph(3, 2, parallel=False)
    keep = graph.full() & (np.random.default_rng(seed).random(graph.full().shape) < density)

    edges = graph.edges(keep)
    for _ in graph.nodes:
        fed, read = {"input", *(d for _, d in edges)}, {"logits", *(s for s, _ in edges)}
        edges = [(src, dst) for src, dst in edges if src in fed and dst in read]

    assert graph.edges(prune_dead_ends(keep)) == edges
