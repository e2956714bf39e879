"""Bundles on Slurm, as the tasks of one array."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from tidycircuits_harness.jobs.session import parse_device
from tidycircuits_harness.running.bundles import Bundle
from tidycircuits_harness.study.file import Slurm
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.store.ledger import Ledger

_FIRST_PAUSE = 0.5  # seconds between looks at the queue
_LONGEST_PAUSE = 30
_LOOKS_WITHOUT_ANSWER = 8
_DEFAULTS = ("SQUEUE_", "SCANCEL_")
_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"BOOT_FAIL", "DEADLINE", "NODE_FAIL", "REVOKED"}


class Cluster:
    """A store's tasks share a name. The queue, and not accounting, says when they have ended."""

    def __init__(self, resources: Slurm, store: DiskStore, say: Callable[[str], None]) -> None:
        asked = option("slurm", True)
        if not find_spec("submitit"):
            raise InputError(
                f'{asked} needs submitit; install the extra, as in pip install ".[slurm]"'
            )
        if not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
            raise InputError(f"{asked}: there is no sbatch here; run this on a login node")
        self._logs = store.path.resolve() / ".work" / "slurm"
        self._say = say
        self._ledger = Ledger(store)
        if not str(self._logs).isprintable() or set(str(self._logs)) & set("%\\'\""):
            raise InputError(
                f"{asked}: a path with %, \\ or quotes cannot be given to sbatch: {store.path}"
            )
        self._name = f"tidycircuits-{digest(str(self._logs))[:8]}"
        self._parameters = {
            "job_name": self._name,
            "time": resources.minutes,
            "cpus_per_task": resources.cpus,
            "gpus_per_node": resources.gpus or None,
            "mem": resources.memory_gb and f"{resources.memory_gb}G",
            "array_parallelism": resources.tasks,
            **resources.model_dump(
                include={"partition", "account", "qos", "constraint", "exclude", "gres"}
            ),
        }

    def launch(self, bundles: Sequence[Bundle]) -> list[str]:
        import submitit

        python = f"exec {shlex.quote(sys.executable)}"  # or it would outlive its cancelled shell
        executor = submitit.SlurmExecutor(self._logs, max_num_timeout=0, python=python)
        given = {name: value for name, value in self._parameters.items() if value is not None}
        executor.update_parameters(use_srun=False, stderr_to_stdout=True, **given)
        try:
            jobs = executor.submit_array(bundles)
            array = jobs[0].job_id.split("_")[0]
            self._say(f"Submitted as Slurm array {array}; logs are in {self._logs}")
            self._ledger.announce(f"Slurm array {array}; `squeue --name={self._name}` lists it")
            self._wait(array)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused the job; check [slurm]: {str(error).strip()}"
            ) from None
        except KeyboardInterrupt:
            self._on_our_tasks("scancel")
            raise
        self._ledger.announce(None)
        return [f"see {job.paths.stdout}" for job in jobs]

    def wait_for_earlier_tasks(self) -> None:
        """A command that died may have left some, which should not be done twice."""
        if any(state not in _ENDED for _, state in self._tasks()):
            self._say(f"Waiting for the Slurm tasks named {self._name}, from an earlier command")
            self._wait(None)

    def _wait(self, array: str | None) -> None:
        """Slurm lists a task for a while after it has ended, so silence alone proves nothing."""
        pause = _FIRST_PAUSE
        was_listed = array is None
        n_silent = 0
        while n_silent < _LOOKS_WITHOUT_ANSWER:
            states = {state for its_array, state in self._tasks() if array in (None, its_array)}
            if states and states <= _ENDED:
                return
            was_listed |= bool(states)
            n_silent = 0 if states else n_silent + 1
            time.sleep(pause)
            pause = min(1.1 * pause, _LONGEST_PAUSE)
        if not was_listed:
            raise InputError(
                f"squeue does not list array {array} under the name {self._name}, so its end "
                "cannot be told, and nothing is submitted again. Unset any SBATCH_JOB_NAME or "
                "SBATCH_CLUSTERS, and repeat the command once its tasks have ended"
            )

    def _tasks(self) -> list[tuple[str, str]]:
        """The array and the state of each of the store's tasks, in hidden partitions too."""
        command = ["squeue", "--all", "--states=all", "--noheader", "--format=%F %T"]
        for attempt in range(_LOOKS_WITHOUT_ANSWER):
            time.sleep(attempt * _FIRST_PAUSE)
            answer = self._on_our_tasks(*command)
            if not answer.returncode:
                return re.findall(r"(?m)^(\d+) (\w+)$", answer.stdout)
        raise InputError(f"squeue fails ({answer.stderr.strip()}); repeat the command to go on")

    def _on_our_tasks(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Without the user's defaults for these commands, which could hide some."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_DEFAULTS)}
        whole = [*command, "--me", f"--name={self._name}"]
        return subprocess.run(whole, capture_output=True, text=True, env=environment)


def check_device(device: str | None, resources: Slurm, warn: Callable[[str], None]) -> None:
    """What can be told of a task's device before it has waited in the queue."""
    if device is None:
        return
    kind, index = parse_device(device)
    if kind == "cuda" and index and resources.gpus:
        raise InputError(f"{option('device', device)}: a task has one GPU, which it knows as cuda")
    if kind == "cuda" and not (resources.gpus or resources.gres):
        warn(
            f"Warning: {option('device', device)} needs a GPU, and [slurm] asks for none; unless "
            "the partition gives one anyway, the tasks will fail, so write gpus = 1 there"
        )
