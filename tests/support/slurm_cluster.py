"""A real single-node Slurm cluster on the loopback interface."""

import contextlib
import getpass
import os
import socket
import subprocess
import time

import portpicker

CONFIG_TEMPLATE = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=3
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def start_slurm(directory):
    """Starts the daemons, and points Slurm's commands at them until exit."""
    ports = [portpicker.pick_unused_port() for _ in range(2)]
    host, user = socket.gethostname().split(".")[0], getpass.getuser()
    config, key = directory / "slurm.conf", directory / "munge.key"
    config.write_text(
        CONFIG_TEMPLATE.format(host=host, user=user, ports=ports, directory=directory)
    )
    key.touch(0o600)
    key.write_bytes(os.urandom(64))
    file_flags = [
        f"--{name}={directory}/munge.{name}" for name in ("socket", "pid-file", "seed-file")
    ]
    daemons = [
        ["munged", "--foreground", "--force", f"--key-file={key}", *file_flags],
        ["slurmctld", "-D"],
        ["slurmd", "-D"],
    ]
    with contextlib.ExitStack() as stack:
        os.environ["SLURM_CONF"] = str(config)
        stack.callback(os.environ.pop, "SLURM_CONF")
        log = stack.enter_context((directory / "log").open("w"))
        for command in daemons:
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)
            time.sleep(1)
        deadline = time.monotonic() + 60
        while run_command("sinfo", "--noheader", "--format=%t") != "idle":
            assert time.monotonic() < deadline, (directory / "log").read_text()
            time.sleep(0.5)
        stack.callback(run_command, "scancel", "--me", "--signal=KILL", "--full")
        yield
