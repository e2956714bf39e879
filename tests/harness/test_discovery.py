from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from plain_models import kl, names_of
from random_models import random_model, random_pairs
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute, select
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.flips import Destinations, Sources
from tidycircuits_harness.discovery.search import Problem, Watcher, edge_order
from tidycircuits_harness.engine.batch import prepare, prepare_chunks
from tidycircuits_harness.engine.forward import normalise
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.objectives import OBJECTIVES, ProbDifference, SquaredGap
from tidycircuits_harness.engine.patching import circuit_final, sublayers_of
from tidycircuits_schemas.graph import Graph


def problem_for(model, n_prompts=24, chunk=None):
    return Problem(model, list(prepare_chunks(model, *random_pairs(n_prompts)[:2], chunk)))


def search(method, problem, threshold=0.01, seed=0, **options):
    if method == "acdc-fast":
        return acdc_fast(problem, threshold=threshold, seed=seed, **options)
    return acdc(
        problem, threshold=threshold, order=edge_order(problem.model.graph, seed), **options
    )


@pytest.fixture(scope="module", params=["parallel", "serial", "split"])
def deeper(request):
    split = request.param == "split"
    return random_model(Graph(3 if split else 4, 4, request.param == "parallel", split))


@pytest.mark.parametrize("tiny", ["neox-parallel", "qwen3", "neo", "gpt2 split"], indirect=True)
def test_acdc_keeps_the_edges_that_the_obvious_loop_keeps(tiny):
    clean, corrupt, *_ = random_pairs(12)
    order = edge_order(tiny.graph, 0)

    expected = tiny.obvious.acdc(clean, corrupt, names_of(tiny.graph, order), 0.004)

    assert 0 < len(expected) < len(order)
    for screen in (True, False):
        kept = acdc(problem_for(tiny.model, 12), threshold=0.004, order=order, screen=screen)
        assert set(tiny.edges(kept)) == expected


def obvious_difference(objective, log_q, answers, wrong):
    rows, values = range(len(log_q)), log_q.exp() if objective == "prob_diff" else log_q
    return values[rows, answers] - values[rows, wrong]


@pytest.mark.parametrize(("objective", "price"), [("logit_diff", 0.02), ("prob_diff", 1e-6)])
@pytest.mark.parametrize("tiny", ["gpt2"], indirect=True)
def test_acdc_on_a_difference_keeps_what_the_obvious_loop_keeps(tiny, objective, price):
    clean, corrupt, answers, wrong = random_pairs(12)
    order, batch = edge_order(tiny.graph, 1), prepare(tiny.model, clean, corrupt)

    def squared_gap(log_p, log_q):
        whole, own = (obvious_difference(objective, x, answers, wrong) for x in (log_p, log_q))
        return (whole - own).square().mean()

    difference = OBJECTIVES[objective].difference(tiny.model, answers, wrong)
    kept = acdc(Problem(tiny.model, [batch], difference), threshold=price, order=order)

    expected = tiny.obvious.acdc(clean, corrupt, names_of(tiny.graph, order), price, squared_gap)
    assert 0 < len(expected) < len(order)
    assert set(tiny.edges(kept)) == expected
    assert (kept != search("acdc", Problem(tiny.model, [batch]), price, 1)).any()


def test_the_gap_in_probability_has_autograds_slope_with_several_answers():
    model = random_model(Graph(1, 2, parallel=True))
    answers, wrong = [[1, 2, 3, 3], 4, [5, 6]], [7, [8, 9], [6, 10]]
    streams = torch.randn(2, 3, model.w_u.shape[1], generator=torch.Generator().manual_seed(0))
    origin, final = streams.to(model.w_u)

    def differences(h):
        q = (h @ model.w_u.T + model.b_u).softmax(-1)
        return torch.stack(
            [q[0, 1:4].sum() - q[0, 7], q[1, 4] - q[1, 8:10].sum(), q[2, 5] - q[2, 10]]
        )

    gap = SquaredGap(model, origin, ProbDifference(model, answers, wrong))

    h = normalise(model, final).requires_grad_()
    squares = (differences(h) - differences(normalise(model, origin))).square()
    (slope,) = torch.autograd.grad(squares.sum(), h)
    assert float(gap.loss(final)) == pytest.approx(squares.mean().item(), rel=1e-4)
    assert (gap.slope(final) - slope).norm() < 1e-4 * slope.norm()


def test_the_order_visits_every_edge_once_from_the_back_and_follows_its_seed():
    graph = Graph(3, 2, parallel=False)

    order = edge_order(graph, 0)

    assert sorted(order.tolist()) == np.argwhere(graph.full()).tolist()
    kinds = [graph.nodes[dst].split(".")[0] for dst in order[:, 0]]
    assert list(dict.fromkeys(kinds)) == ["logits", "m2", "a2", "m1", "a1", "m0", "a0"]
    assert (order == edge_order(graph, 0)).all()
    assert (order != edge_order(graph, 1)).any()


@pytest.mark.parametrize("method", ["acdc", "acdc-fast"])
def test_the_chunk_size_changes_no_decision(deeper, method):
    whole = search(method, problem_for(deeper))

    assert (search(method, problem_for(deeper, chunk=7)) == whole).all()


@pytest.mark.parametrize("method", ["acdc", "acdc-fast"])
def test_a_search_resumed_from_a_checkpoint_ends_where_it_would_have(deeper, method):
    problem, checkpoints = problem_for(deeper), []
    whole = search(method, problem, watcher=Watcher(on_checkpoint=checkpoints.append))
    middle = checkpoints[(len(checkpoints) - 1) // 2]

    assert (middle.state != whole).any()
    assert (search(method, problem, start=middle) == whole).all()


@pytest.mark.parametrize(
    ("objective", "price"), [("kl", 0.005), ("logit_diff", 0.05), ("prob_diff", 2e-4)]
)
def test_acdc_fast_does_about_as_well_as_acdc_at_their_common_objective(deeper, objective, price):
    clean, corrupt, *targets = random_pairs(64)
    batch = prepare(deeper, clean, corrupt)
    if objective == "prob_diff":  # random answers would have next to no probability
        targets = batch.log_probs(deeper).topk(2).indices.T.tolist()
    make = OBJECTIVES[objective].difference
    problem = Problem(deeper, [batch], make(deeper, *targets) if make else None)

    exact, fast = (search(method, problem, price) for method in ("acdc", "acdc-fast"))

    cost = {
        name: problem.objective.loss(circuit_final(deeper, batch, keep)) + price * keep.sum()
        for name, keep in [("exact", exact), ("fast", fast), ("all", deeper.graph.full())]
    }
    assert cost["exact"] < 0.9 * cost["all"]
    assert cost["fast"] < 1.03 * cost["exact"]


FOR_ACDC = ["neox-parallel", "neox-serial", "gpt2", "llama", "qwen2", "neo", "qwen3"]
FOR_ACDC += ["gpt2 split", "llama split", "qwen3 split"]


@pytest.mark.parametrize("tiny", FOR_ACDC, indirect=True)
@torch.no_grad()
def test_a_flip_is_exact_at_its_destination_and_first_order_after_it(tiny):
    """For every edge into one layer, g . D equals the same product under the obvious hooks."""
    clean, corrupt, answers, wrong = random_pairs(4)
    model, graph = tiny.model, tiny.graph
    keep = graph.full() & (np.random.default_rng(0).random(graph.full().shape) < 0.8)
    ablated = tiny.obvious.run(corrupt)[1]

    def run_with(mask, **options):
        edges = set(tiny.edges(mask))
        return tiny.obvious.run(clean, lambda *edge: float(edge in edges), ablated, **options)

    with torch.enable_grad():
        log_q, outputs, _ = run_with(keep, embedding=run_with(keep)[1]["input"].requires_grad_())
        difference = (log_q[range(4), answers] - log_q[range(4), wrong]).sum()
        names = [name for name in graph.nodes if name[1] == "1"]
        grads = dict(
            zip(names, torch.autograd.grad(difference, [outputs[n] for n in names]), strict=True)
        )

    run = Linearised(model, prepare(model, clean, corrupt), torch.tensor(keep).float(), 1)
    spans = [run.span(sublayer, np.ones(keep.shape[1], bool)) for sublayer in sublayers_of(graph)]
    tapes = [run.advance(span, record=True) for span in spans]
    seed = model.w_u[answers] - model.w_u[wrong]
    run.seed(seed[None])
    for tape in reversed(tapes):
        run.pull_back(tape, range(1))
    for span in spans[2:4]:
        destinations = Destinations(Sources(run), span, 1)
        fan_in = graph.fan_in[span.sublayer.nodes.start]
        destinations.point(0, seed)
        for src, port in product(range(fan_in), range(span.sublayer.ports)):
            rows = np.r_[span.sublayer.rows][port :: span.sublayer.ports]
            ours = destinations.propose(src, slice(None), run.weights[rows, :fan_in], port)
            for effect, row, name in zip(ours, rows, graph.nodes[span.sublayer.nodes], strict=True):
                flipped = keep.copy()
                flipped[row, src] ^= True
                change = run_with(flipped)[1][name] - outputs[name]
                assert effect[:, 0].tolist() == pytest.approx(
                    (grads[name] * change).sum((1, 2)).tolist(), abs=1e-4
                )


class HostReads(TorchFunctionMode):
    """Counts the calls that make the host wait for a device."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        waits = {
            "item",
            "tolist",
            "cpu",
            "nonzero",
            "__bool__",
            "__float__",
            "__int__",
            "__index__",
        }
        self.count += getattr(function, "__name__", "") in waits
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("method", "options"), [("acdc", {"screen": False}), ("acdc-fast", {})])
def test_the_gpu_settings_do_not_wait_for_the_device_at_every_edge(method, options):
    model = random_model(Graph(3, 8, parallel=True))
    problem = problem_for(model, 4)

    with HostReads() as reads:
        search(method, problem, 0.002, **options)

    assert 0 < reads.count < model.graph.n_edges() / 4


def obvious_scores(tiny, pairs, levels, integrate, objective):
    clean, corrupt, answers, wrong = pairs
    edges = tiny.edges(tiny.graph.full())
    live, ablated = (tiny.obvious.run(tokens)[1] for tokens in (clean, corrupt))
    total = np.zeros(len(edges))
    for level in levels:
        weights = {e: torch.tensor(level, dtype=torch.float64, requires_grad=True) for e in edges}
        if integrate in ("inputs", "inputs-mib"):

            def nudge(src, dst, weights=weights, level=level):
                return (weights[src, dst] - level) * (live[src] - ablated[src])

            embedding = torch.lerp(ablated["input"], live["input"], level)
            log_q, *_ = tiny.obvious.run(clean, embedding=embedding, nudge=nudge)
        else:
            log_q, *_ = tiny.obvious.run(clean, lambda *edge, w=weights: w[edge], ablated)
        difference = obvious_difference(objective, log_q, answers, wrong).mean()
        difference = -kl(tiny.obvious.plain(clean), log_q) if objective == "kl" else difference
        total += torch.stack(torch.autograd.grad(difference, list(weights.values()))).numpy()
    return total / len(levels)


@pytest.mark.parametrize(
    ("integrate", "levels", "objective"),
    [
        (None, [1.0], "logit_diff"),
        ("masks", [0.0, 0.25, 0.5, 0.75, 1.0], "logit_diff"),
        ("inputs", [0.25, 0.5, 0.75, 1.0], "logit_diff"),
        ("inputs", [0.25, 0.5, 0.75, 1.0], "kl"),
        ("inputs-mib", [0.0, 0.25, 0.5, 0.75], "logit_diff"),
        (None, [1.0], "prob_diff"),
        ("inputs", [0.25, 0.5, 0.75, 1.0], "prob_diff"),
    ],
)
def test_attribution_equals_autograd_through_the_obvious_hooks(tiny, integrate, levels, objective):
    pairs = random_pairs(5)
    if objective == "prob_diff":  # random answers would have next to no probability
        pairs = *pairs[:2], *tiny.obvious.plain(pairs[0]).topk(2).indices.T.tolist()

    batches = prepare_chunks(tiny.model, *pairs[:2], chunk=2)
    options = {"integrate": integrate, "steps": 4, "objective": objective}
    scores = attribute(tiny.model, batches, *pairs[2:], **options)

    expected = obvious_scores(tiny, pairs, levels, integrate, objective)
    unit = 0.1 if objective == "prob_diff" else 1
    assert np.abs(expected).max() > 0.05 * unit
    assert scores[tiny.graph.full()] == pytest.approx(expected, abs=2e-5 * unit)


def test_selection_ranks_by_its_rule_breaks_ties_alike_and_prunes_dead_ends():
    graph = Graph(1, 1, parallel=True)

    def kept(values, size, rule):
        scores = np.zeros(graph.full().shape)
        for (src, dst), value in values.items():
            scores[graph.index[dst], graph.index[src]] = value
        return graph.edges(select(graph, scores, size, rule))

    direct, into, out = ("input", "logits"), ("input", "m0"), ("m0", "logits")
    mixed = partial(kept, {direct: 3, into: -5, out: -4})
    assert mixed(1, "signed") == [direct]
    assert mixed(2, "magnitude") == [into, out]
    assert mixed(1, "magnitude") == []
    assert kept({direct: 1, into: 1, out: 1}, 2, "signed") == [direct]
