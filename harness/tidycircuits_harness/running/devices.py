"""Bundles on this machine: a process per device."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace

import torch

from tidycircuits_harness.jobs.session import resolve_device
from tidycircuits_harness.running import bundle


def device_names(device: str | None) -> list[str]:
    """`device` is one name, several with commas between, or `all` for every GPU."""
    if device and device.lower() == "all":
        return [str(resolve_device(f"cuda:{i}")) for i in range(torch.cuda.device_count() or 1)]
    names = [name.strip() for name in device.split(",")] if device else [None]
    return [str(resolve_device(name)) for name in names]


def launch_on(devices: Sequence[str], bundles: Sequence[bundle.Bundle]) -> list[str]:
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(bundles)))}
    with ExitStack() as running:
        processes = []
        for device, work in zip(devices, bundles, strict=False):
            command = [sys.executable, "-m", bundle.__name__]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | threads)
            running.enter_context(process)
            running.callback(process.terminate)
            assert process.stdin
            with process.stdin:
                process.stdin.write(json.dumps(asdict(replace(work, device=device))).encode())
            processes.append(process)
        return [f"it ended with status {process.wait()}" for process in processes]
