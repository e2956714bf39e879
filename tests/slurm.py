"""A real Slurm of one node on loopback, from Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


def is_installed():
    return all(shutil.which(program, path=PATH) for program in PROGRAMS)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_slurm():
    """Yields the path for SLURM_CONF. The folder is short, since it holds sockets."""
    with tempfile.TemporaryDirectory(prefix="slurm") as name, ExitStack() as daemons:
        root, user = Path(name), getpass.getuser()
        (root / "key").write_bytes(os.urandom(64))
        (root / "key").chmod(0o600)
        (root / "state").mkdir()
        (root / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={root}/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=other Nodes=localhost State=UP
""")
        env = os.environ | {"SLURM_CONF": str(root / "slurm.conf"), "PATH": PATH}

        def start(*command):
            log = daemons.enter_context((root / f"{command[0]}.out").open("w"))
            process = daemons.enter_context(
                subprocess.Popen(command, env=env, stdout=log, stderr=log)
            )
            daemons.callback(process.terminate)

        def wait_for(condition):
            deadline = time.monotonic() + 90
            while not condition():
                assert time.monotonic() < deadline, [p.read_text() for p in root.glob("*.out")]
                time.sleep(0.2)

        files = {"key-file": "key", "socket": "munge", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "-f", *(f"--{flag}={root / file}" for flag, file in files.items()))
        wait_for((root / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_for(
            lambda: (
                subprocess.run(["sinfo", "-h", "-o%t"], env=env, capture_output=True).stdout.strip()
                == b"idle"
            )
        )
        yield env["SLURM_CONF"]
