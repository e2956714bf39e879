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
from tidycircuits_harness.running.bundles import Bundle


def device_names(device: str | None) -> list[str]:
    """`device` is one name, several with commas between, or `all` for every GPU."""
    if not isinstance(device, str):
        return [str(resolve_device(device))]
    if device.lower() == "all":
        return [str(resolve_device(f"cuda:{i}")) for i in range(torch.cuda.device_count() or 1)]
    if not device:
        return [str(resolve_device(None))]
    return [str(resolve_device(name.strip())) for name in device.split(",")]


def launch_on(devices: Sequence[str], bundles: Sequence[Bundle]) -> list[str]:
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(bundles)))}
    with ExitStack() as running:
        processes = []
        for device, bundle in zip(devices, bundles, strict=False):
            command = [sys.executable, "-m", Bundle.__module__]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | threads)
            running.enter_context(process)
            running.callback(process.terminate)
            assert process.stdin
            with process.stdin:
                process.stdin.write(json.dumps(asdict(replace(bundle, device=device))).encode())
            processes.append(process)
        return [f"it ended with status {process.wait()}" for process in processes]
