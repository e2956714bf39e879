"""`extract` on a GPU against `extract` on the CPU. Needs the harness, and not the analysis."""

import numpy as np
import pytest
import torch

pytest.importorskip("pydantic")
pytest.importorskip("transformer_lens")

import pyarrow as pa

from device_cases import abstraction, whole_study
from tidycircuits_harness import extract
from tidycircuits_schemas.store.disk import DiskStore

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def assert_close(found, expected, where):
    found, expected = found.combine_chunks(), expected.combine_chunks()
    if pa.types.is_list(expected.type):
        found, expected = found.flatten(), expected.flatten()
    if pa.types.is_floating(expected.type):
        np.testing.assert_allclose(
            np.array(found.to_pylist(), float),
            np.array(expected.to_pylist(), float),
            atol=1e-3,
            err_msg=where,
        )
    else:
        assert found.equals(expected), where


@pytest.mark.parametrize("architecture", ["neox-parallel", "gpt2", "llama"])
def test_a_gpu_writes_the_cpu_s_tables_although_the_caller_wants_tf32(tmp_path, architecture):
    study = whole_study(tmp_path, architecture)
    extract(study, tmp_path / "cpu", device="cpu", progress=False)
    torch.set_float32_matmul_precision("high")
    try:
        extract(study, tmp_path / "cuda", device="cuda", progress=False)
    finally:
        torch.set_float32_matmul_precision("highest")

    cpu, cuda = DiskStore(tmp_path / "cpu"), DiskStore(tmp_path / "cuda")
    entries = {entry for job in cpu.jobs.values() for entry in job.claims}
    assert entries == {entry for job in cuda.jobs.values() for entry in job.claims}
    assert torch.cuda.get_device_name() in {j.provenance.get("device") for j in cuda.jobs.values()}
    for entry in sorted(entries):
        found, expected = cuda.read_entry(entry), cpu.read_entry(entry)
        for name in expected.column_names:
            assert_close(found[name], expected[name], f"{name} of {entry}")


def test_a_gpu_gives_an_abstraction_the_cpu_s_answers_and_readouts():
    (answers, losses), (expected_answers, expected_losses) = map(abstraction, ("cuda", "cpu"))

    assert (answers == expected_answers).all()
    assert losses == pytest.approx(expected_losses, abs=1e-3)
