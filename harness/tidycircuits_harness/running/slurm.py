"""Bundles on Slurm, as the tasks of one array."""

import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from tidycircuits_harness.running.bundles import Bundle
from tidycircuits_harness.study.file import Slurm
from tidycircuits_schemas.errors import InputError, option
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.store.ledger import Ledger

_LONGEST_PAUSE = 30  # seconds between looks at the queue
_LOOKS_WITHOUT_ANSWER = 8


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
            self._wait()
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused the job; check [slurm]: {str(error).strip()}"
            ) from None
        except KeyboardInterrupt:
            subprocess.run(["scancel", "--me", f"--name={self._name}"], check=False)
            raise
        self._ledger.announce(None)
        return [f"see {job.paths.stdout}" for job in jobs]

    def wait_for_earlier_tasks(self) -> None:
        """A command that died may have left some, which should not be done twice."""
        if self._queue().stdout:
            self._say(f"Waiting for the Slurm tasks named {self._name}, from an earlier command")
            self._wait()

    def _wait(self) -> None:
        pause = 0.5
        unanswered = 0
        while True:
            queue = self._queue()
            if not queue.stdout and not queue.returncode:
                return
            unanswered = unanswered + 1 if queue.returncode else 0
            if unanswered == _LOOKS_WITHOUT_ANSWER:
                cause = queue.stderr.strip()
                raise InputError(f"squeue fails ({cause}); repeat the command to go on")
            time.sleep(pause)
            pause = min(1.1 * pause, _LONGEST_PAUSE)

    def _queue(self) -> subprocess.CompletedProcess[str]:
        """The store's tasks that are queued or running."""
        command = ["squeue", "--me", "--noheader", "--format=%i", f"--name={self._name}"]
        return subprocess.run(command, capture_output=True, text=True)
