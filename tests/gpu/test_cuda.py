"""The engine on a GPU against itself on the CPU. Needs only torch, NumPy and pytest:

PYTHONPATH=harness:schemas python -m pytest --noconftest tests/gpu
"""

import numpy as np
import pytest
import torch

from random_models import random_model, random_pairs
from tidycircuits_harness.discovery.acdc import acdc
from tidycircuits_harness.discovery.attribution import attribute
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.search import Problem, edge_order
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.engine.outcomes import measure_outcomes
from tidycircuits_schemas.graph import Graph

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

PAIRS = random_pairs(24)
METHODS = {
    "acdc": lambda p: acdc(p, threshold=0.01, order=edge_order(p.model.graph, 0)),
    "acdc-fast": lambda p: acdc_fast(p, threshold=0.01, seed=0),
    "eap-ig": lambda p: attribute(p.model, p.batches, *PAIRS[2:], integrate="inputs"),
    "outcomes": lambda p: measure_outcomes(
        p.model, p.batches, [np.tril(p.model.graph.full(), -3)], *PAIRS[2:]
    )[0]["kl"].numpy(),
}


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_gives_what_the_cpu_gives(method, parallel):
    results = []
    for device in ("cpu", "cuda"):
        model = random_model(Graph(4, 4, parallel), device=device)
        problem = Problem(model, list(prepare_chunks(model, *PAIRS[:2], chunk=10)))
        assert problem.batches[0].model_final.device.type == device
        results.append(METHODS[method](problem).astype(float))

    assert results[0].any()
    assert results[1] == pytest.approx(results[0], abs=1e-8)
