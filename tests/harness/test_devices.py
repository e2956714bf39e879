"""What a GPU would refuse or get wrong, as far as a CPU can show it."""

import subprocess
import sys

import pytest
import torch

from device_cases import METHODS, abstraction, result_of, whole_study
from pretend_gpu import DEVICE, PretendGpu
from tidycircuits_harness import extract
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.store.disk import DiskStore


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.cat([there.exp(), there.cpu()]),
        lambda there: torch.ones(3)[there > 0],
        lambda there: torch.zeros(()).add_(there.sum()),
        lambda there: torch.ones(3, device=there.device).numpy(),
        lambda there: torch.ones(3).to(there).normal_(generator=torch.Generator()),
    ],
)
def test_the_pretended_gpu_refuses_what_cuda_does(slip):
    slip(torch.ones(3))

    with PretendGpu(), pytest.raises(RuntimeError, match="device"):
        slip(torch.ones(3, device=DEVICE))


@pytest.mark.parametrize("method", METHODS)
def test_no_method_mixes_devices(method):
    with PretendGpu() as gpu:
        assert result_of(method, Graph(2, 2, False, True), DEVICE).any()

    assert gpu.n_calls > 100


def test_no_job_mixes_devices(tmp_path):
    study = whole_study(tmp_path)

    with PretendGpu() as gpu:
        extract(study, tmp_path / "store", device=str(DEVICE), progress=False)

    assert gpu.n_calls > 1000


def test_an_abstraction_s_patches_and_readouts_mix_no_devices():
    with PretendGpu() as gpu:
        abstraction(DEVICE)

    assert gpu.n_calls > 1000


def test_a_study_runs_at_full_precision_and_says_so(write_study, tmp_path):
    torch.set_float32_matmul_precision("medium")
    try:
        extract(write_study("method = 'eap'\nsize = 5"), tmp_path / "store", progress=False)
        afterwards = torch.get_float32_matmul_precision()
    finally:
        torch.set_float32_matmul_precision("highest")

    notes = [job.provenance for job in DiskStore(tmp_path / "store").jobs.values()]
    assert {note["matmul_precision"] for note in notes if "device" in note} == {"highest"}
    assert afterwards == "medium"


PER_BACKEND = """
import torch
from tidycircuits_harness.engine.cuda import full_precision

matmul = torch.backends.cuda.matmul
for owner in (torch.backends, matmul):
    owner.fp32_precision = "tf32"
    with full_precision():
        print(matmul.fp32_precision)
    print(matmul.fp32_precision)
    owner.fp32_precision = "ieee"
    print(matmul.fp32_precision)
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch is before 2.9")
def test_torch_s_settings_per_backend_are_given_back_too():
    """In a process of its own, since torch cannot forget a setting."""
    printed = subprocess.check_output([sys.executable, "-c", PER_BACKEND], text=True)

    assert printed.split() == ["ieee", "tf32", "ieee"] * 2
