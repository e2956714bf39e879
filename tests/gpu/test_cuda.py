"""The engine on a GPU against itself on the CPU. Needs only torch, NumPy and pytest:

PYTHONPATH=harness:schemas:tests python -m pytest --noconftest -o addopts= tests/gpu
"""

import subprocess
import sys

import pytest
import torch

from device_cases import METHODS, RANKINGS, result_of
from random_models import random_model, random_pairs
from tidycircuits_harness.discovery.fast import acdc_fast
from tidycircuits_harness.discovery.search import Problem
from tidycircuits_harness.engine.batch import prepare_chunks, working_bytes
from tidycircuits_harness.engine.cuda import cumulate
from tidycircuits_schemas.graph import Graph

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

GRAPHS = {
    "parallel": Graph(4, 4, True),
    "serial": Graph(4, 4, False),
    "split": Graph(3, 4, False, True),
}


CASES = [(method, torch.float64, 1e-8) for method in METHODS]
CASES += [(method, torch.float32, 1e-4) for method in METHODS if method not in RANKINGS]


@pytest.mark.parametrize(("method", "dtype", "tolerance"), CASES)
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_gpu_gives_what_the_cpu_gives(method, graph, dtype, tolerance):
    expected = result_of(method, GRAPHS[graph], "cpu", dtype)
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    found = result_of(method, GRAPHS[graph], "cuda", dtype)

    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
    assert expected.any()
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("n_prompts", [1, 64])
def test_running_sums_are_the_same_every_time(n_prompts):
    logits = 3 * torch.randn(n_prompts, 150_000, generator=torch.Generator().manual_seed(0))
    probs = logits.softmax(-1).cuda()

    first, *others = (cumulate(probs.clone()) for _ in range(50))

    assert all(first.equal(other) for other in others)
    assert (first.cpu() - probs.cpu().double().cumsum(-1)).abs().max() < 1e-7


def test_one_seed_gives_one_circuit():
    model = random_model(Graph(4, 4, True), 128, 50_000, dtype=torch.float32, device="cuda")
    problem = Problem(model, list(prepare_chunks(model, *random_pairs(64)[:2])))

    first, second = (acdc_fast(problem, threshold=0.002, seed=0) for _ in range(2))

    assert 0 < first.sum() < model.graph.n_edges()
    assert (first == second).all()


def test_blocks_that_torch_has_cached_count_as_free():
    model = random_model(GRAPHS["serial"], device="cuda")
    before = working_bytes(model)

    block = torch.empty(before, dtype=torch.uint8, device="cuda")
    while_held = working_bytes(model)
    del block

    assert while_held == pytest.approx(0.75 * before, rel=0.05)
    assert working_bytes(model) == pytest.approx(before, rel=0.05)


ERRORS = """
import torch
from tidycircuits_harness.engine.cuda import full_precision
{setting}
x = torch.randn(1024, 1024, device="cuda")
def error():
    exact = x.double() @ x.double()
    print(float((x @ x - exact).norm() / exact.norm()))
error()
with full_precision():
    error()
error()
"""


@pytest.mark.parametrize("setting", ["", "torch.set_float32_matmul_precision('high')"])
def test_tf32_is_off_inside_and_back_on_afterwards(setting, monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    if not setting:
        monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")

    printed = subprocess.check_output([sys.executable, "-c", ERRORS.format(setting=setting)])

    before, inside, after = map(float, printed.split())
    assert inside < 1e-5 < before == after
