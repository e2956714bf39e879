"""Work that cannot fit is refused before anything loads, and running out is no traceback."""

import re
from types import SimpleNamespace

import pytest
import torch
from transformers import LlamaConfig

from tidycircuits_harness.running import forecast
from tidycircuits_harness.running.plan import StudyPlan
from tidycircuits_harness.study import methods
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore


@pytest.fixture
def large(write_study, tmp_path):
    """Writes a study of Llama-2-7B's shape, 27 GB in float32, whose folder has no weights."""
    LlamaConfig(num_hidden_layers=32, num_attention_heads=32).save_pretrained(tmp_path / "large")

    def write(more=""):
        search = f"method = 'acdc-fast'\nthreshold = 0.01\n{more}"
        return write_study(search, models="'large'", top="ports = 'split'")

    return write


def check_on_a_gpu(study, monkeypatch, card_gb, host_gb=64):
    card = SimpleNamespace(total_memory=card_gb * 1e9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(forecast, "host_bytes", lambda: host_gb * 1e9)
    plan = StudyPlan(study, DiskStore(study.parent / "store", create=True), None)
    forecast.require_room(plan, plan.work, torch.device("cuda"))


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_model_beyond_the_host_is_refused_before_the_store_is_touched(
    large, cli, tmp_path, monkeypatch, device
):
    monkeypatch.setattr(forecast, "host_bytes", lambda: 16e9)

    error = cli("extract", large(), "--store", tmp_path / "s", "--device", device, status=2).err

    # The checkpoint and our copy take 8 bytes a parameter.
    assert "there are 16.0 GB; about 2 billion parameters would fit" in error
    assert not list(tmp_path.glob("s/jobs/*"))


def test_weights_beyond_the_card_are_refused(large, monkeypatch):
    with pytest.raises(InputError, match=r"take 27\.0 GB, and cuda has 24\.0 GB.* under 6 billion"):
        check_on_a_gpu(large(), monkeypatch, card_gb=24)


def test_a_card_need_not_hold_what_loading_takes_on_the_host(large, monkeypatch):
    check_on_a_gpu(large(), monkeypatch, card_gb=40)

    with pytest.raises(InputError, match="of the host's memory"):
        check_on_a_gpu(large(), monkeypatch, card_gb=40, host_gb=16)


def test_a_search_beyond_the_card_is_told_a_number_of_prompts_that_passes(large, monkeypatch):
    with pytest.raises(InputError, match="of its 9 prompts would fit") as refusal:
        check_on_a_gpu(large(), monkeypatch, card_gb=31)
    fitting = int(re.search(r"About (\d+)", str(refusal.value))[1])

    check_on_a_gpu(large(f"prompts = {fitting}"), monkeypatch, card_gb=31)
    assert fitting > 1


@pytest.mark.parametrize(
    ("function", "search", "advice"),
    [
        ("acdc", "method = 'acdc'\nthreshold = 0.01", "all its 9 prompts at once, so use fewer"),
        ("attribute", "method = 'eap'\nsize = 5", "use a smaller --chunk"),
    ],
)
def test_running_out_gets_the_advice_that_helps(
    write_study, cli, tmp_path, monkeypatch, function, search, advice
):
    monkeypatch.setattr(methods, function, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))

    assert advice in cli("extract", write_study(search), "--store", tmp_path / "s", status=2).err


def test_the_host_s_memory_is_that_of_the_tightest_control_group_plus_swap(tmp_path):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        return forecast.host_bytes(tmp_path)

    assert forecast.host_bytes(tmp_path) == float("inf")
    assert write("proc/meminfo", "MemTotal: 100 kB\nSwapTotal: 1 kB\nHugePages: 0\n") == 101 * 1024
    write("proc/self/cgroup", "0::/slurm/job\n")
    assert write("sys/fs/cgroup/slurm/job/memory.max", "max\n") == 101 * 1024
    assert write("sys/fs/cgroup/slurm/memory.max", "4096\n") == 5 * 1024
