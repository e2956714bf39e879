"""Every path of the engine and of `extract`, to be run on any device. Polars is not needed."""

from itertools import product
from unittest import mock

import numpy as np
import torch

from random_models import random_model, random_pairs
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.nested import loss_gradient, nested
from tidycircuits_harness.discovery.search import Problem, edge_order
from tidycircuits_harness.discovery.stream import Pairs, PromptStream
from tidycircuits_harness.engine.ablation import prepare_ablated
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_schemas.graph import Graph

CLEAN, CORRUPT, *TARGETS = random_pairs(24)
THRESHOLDS = {"kl": 0.01, "logit_diff": 0.01, "prob_diff": 1e-6}


def problem(model, objective="kl"):
    batches = list(prepare_chunks(model, CLEAN, CORRUPT, chunk=14))
    difference = OBJECTIVES[objective].difference
    return Problem(model, batches, difference and difference(model, *TARGETS))


def exact(model, objective="kl", screen=False):
    options = {"threshold": THRESHOLDS[objective], "order": edge_order(model.graph, 0)}
    return acdc(problem(model, objective), screen=screen, **options)


def fast(model, objective="kl"):
    return acdc_fast(problem(model, objective), threshold=THRESHOLDS[objective], seed=0)


def scores(model, **options):
    return attribute(model, problem(model).batches, *TARGETS, steps=3, **options)


def ranking(model, objective="kl"):
    return nested(model, Pairs(CLEAN, CORRUPT, *TARGETS), objective=objective, steps=16, chunk=5)


def gradient_of_ranking(model):
    group = PromptStream(model, Pairs(CLEAN, CORRUPT, *TARGETS), 3, seed=0, chunk=5).at(0)
    weights = torch.tensor(model.graph.full()).to(model.embed) / 2
    return loss_gradient(model, group, weights, "kl", jitter=0.5).cpu().numpy()


def outcomes(model, ablation):
    batches = prepare_ablated(model, CLEAN, CORRUPT, ablation, 14)
    full = model.graph.full()
    keep = full & (np.random.default_rng(0).random(full.shape) < 0.7)
    (columns,) = measure_outcomes(model, batches, [keep], *TARGETS)
    return torch.stack([column.double() for column in columns.values()]).numpy()


METHODS = {
    "acdc": exact,
    "acdc, screened": lambda model: exact(model, screen=True),
    "acdc, logit_diff": lambda model: exact(model, "logit_diff"),
    "acdc, prob_diff": lambda model: exact(model, "prob_diff"),
    "acdc-fast": fast,
    "acdc-fast, logit_diff": lambda model: fast(model, "logit_diff"),
    "acdc-fast, prob_diff": lambda model: fast(model, "prob_diff"),
    "eap": scores,
    "eap-ig": lambda model: scores(model, integrate="inputs"),
    "eap-ig, masks, kl": lambda model: scores(model, integrate="masks", objective="kl"),
    "eap-ig, prob_diff": lambda model: scores(model, integrate="inputs", objective="prob_diff"),
    "nested": ranking,
    "nested, prob_diff": lambda model: ranking(model, "prob_diff"),
    "gradient of nested": gradient_of_ranking,
    "resample": lambda model: outcomes(model, "resample"),
    "zero": lambda model: outcomes(model, "zero"),
    "mean_clean": lambda model: outcomes(model, "mean_clean"),
    "mean_corrupt": lambda model: outcomes(model, "mean_corrupt"),
}
RANKINGS = ("nested", "nested, prob_diff")  # the rounding of float32 can swap two ranks


def result_of(method, graph, device, dtype=torch.float64):
    n_tokens = 5000 if method == "nested" else 400  # so many that it samples them
    model = random_model(graph, n_tokens=n_tokens, dtype=dtype, device=device)
    return METHODS[method](model).astype(float)


def abstraction(device):
    """What an [mdl] study asks of a transformer: patches, subspaces, and each family's readouts."""
    from tidycircuits_harness.jobs.abstraction.readouts import Readouts, Training
    from tidycircuits_harness.jobs.abstraction.subspaces import Subspaces
    from tidycircuits_harness.jobs.abstraction.task import Prompt, Task
    from tidycircuits_harness.jobs.abstraction.transformer import Transformer, unwired
    from tidycircuits_schemas.kinds.abstractions import MAPS

    tokens = np.array(list(product(range(1, 3), range(3, 13), range(13, 23))))
    prompts = [Prompt(str(row), {"odd": row[1] % 2}, shift=row[0] == 2) for row in tokens]
    hypotheses = {"says": lambda odd: str(odd)}
    task = Task("parity", variables={"odd": [0, 1]}, hypotheses=hypotheses, prompts=prompts)
    model = unwired(random_model(Graph(2, 2, False), dtype=torch.float32, device=device), 0)
    network = Transformer(model, tokens, np.arange(400))
    groups = [((1, 1),), ((1, 1), (2, 2))]
    everyone = np.arange(len(tokens))
    shifted = task.shift[None].astype(int)
    training = Training(1 - shifted, shifted, linear_steps=5, mlp_steps=5, seed=0)
    readouts = Readouts(network, task, training)
    fits = [fit for hyper in MAPS for fit in readouts.fit(hyper, [(0, group) for group in groups])]
    pairs = everyone, np.roll(everyone, 13)
    subspaces = Subspaces(network, task, everyone, rank=2, seed=0)
    taken = {(2, 2): network.clean.new_ones(network.width, 1) / network.width**0.5}
    with mock.patch("tidycircuits_harness.jobs.abstraction.subspaces.STEPS", 2):
        (frames,) = subspaces.learn(0, groups[1:], np.arange(2), taken)
    seen = subspaces.coordinates(groups[1], frames)
    fits += Readouts(seen, task, training).fit("default_dense", [(0, ((0, 0), (0, 1)))])
    answers = [*network.patched(groups, *pairs), network.patched_within(groups[1], frames, *pairs)]
    return np.array(answers), [fit.val_nll for fit in fits]


STUDY = """
models = ["toy"]
[task]
prompts = "prompts.parquet"
[[discovery]]
method = "acdc"
threshold = 0.01
[[discovery]]
method = "acdc-fast"
threshold = 0.01
controls = false
[[discovery]]
method = "eap-ig"
size = 25
steps = 2
controls = false
[[discovery]]
method = "nested"
size = 25
steps = 2
controls = false
[controls]
derive = ["core"]
random = 1
ablations = ["resample", "mean_clean"]
[representation]
methods = ["acdc"]
lens_inside = ["full", "discovered"]
tuned_lens = { steps = 3 }
[[representation.activations]]
sites = ["embedding", "residual", "attention", "mlp", "mlp_pre"]
layers = [1]
positions = [1, -1]
[[representation.activations]]
inside = ["discovered"]
[interventions]
methods = ["acdc"]
lesions = { layers = [1, 2] }
sinks = { random = 1 }
interchange = { sites = ["residual", "head"], layers = [1], between = [["a", "b"]] }
das = { layers = [1], between = [["a", "b"]], steps = 3, max_rank = 8, random = 1 }
"""


def whole_study(folder, architecture="neox-parallel"):
    """A study with every kind of job, on prompts of 6 to 8 tokens that copy their second."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from plain_models import Obvious, save_tiny_model

    plain = Obvious(save_tiny_model(folder / "toy", architecture))
    random = np.random.default_rng(0)
    rows = []
    for condition, split, prompt in product("ab", ("train", "test"), range(8)):
        words = random.choice(np.arange(1, 400), 5 + prompt % 3, replace=False).tolist()
        clean, corrupt = [*words, words[1]], [*words[:-1], 7, 9]
        names = {"condition": condition, "draw": 1, "split": split, "prompt": prompt}
        answers = {"answer": int(plain.plain([clean]).argmax()), "wrong": 3}
        rows.append(names | {"clean": clean, "corrupt": corrupt} | answers)
    pq.write_table(pa.Table.from_pylist(rows), folder / "prompts.parquet")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"
