"""Stand-ins for a cluster: two hosts in network namespaces, and SLURM on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from interruptions import BackgroundJob, wait_for


def environment_of(pid):
    with contextlib.suppress(OSError):
        entries = Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0")
        return dict(entry.partition("=")[::2] for entry in entries)
    return {}


def processes_with(variable, value):
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if environment_of(pid).get(variable) == value]


class MarkedJob(BackgroundJob):
    """A command whose processes leave its session, and are known by a variable that they inherit."""

    def __init__(self, experiment, line, output="run", env=None):
        self.mark = str(uuid.uuid4())
        invocation = (line, output, (env or {}) | {"TEST_JOB": self.mark})
        super().__init__(SimpleNamespace(folder=experiment.folder, invocation=lambda: invocation))

    def pids(self):
        return processes_with("TEST_JOB", self.mark)

    def ranks(self):
        """The process id of each."""
        ranks = {environment_of(pid).get("OMPI_COMM_WORLD_RANK"): pid for pid in self.pids()}
        return {int(rank): pid for rank, pid in ranks.items() if rank}

    def stderr(self):
        return (self.logs / "stderr").read_text()

    def await_message(self, words):
        wait_for(lambda: words in self.stderr() or self.process.poll() is not None)
        assert words in self.stderr()


def skip_without(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "--uts", "--mount", "true"]).returncode != 0:
        pytest.skip("needs root, with the right to make namespaces")


class TwoHosts:
    """Network namespaces that are joined by one link, and to nothing else."""

    ADDRESSES = {"left": "192.0.2.1", "right": "192.0.2.2"}

    def __init__(self, folder, cleanup):
        skip_without("ip", "unshare")
        self.prefix = f"lockstep-{uuid.uuid4().hex[:8]}-"
        for host in self.ADDRESSES:
            subprocess.run(["ip", "netns", "add", self.prefix + host], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", self.prefix + host])
        self.ip("left", f"link add wire type veth peer name wire netns {self.prefix}right")
        for host, address in self.ADDRESSES.items():
            self.ip(host, f"address add {address}/24 dev wire")
            self.ip(host, "link set wire up")
            self.ip(host, "link set lo up")

        # Like ssh, it gives a fresh environment, and killing it does not reach what it started.
        shell = folder / "remote-shell"
        shell.write_text(
            '#!/bin/sh\nshift\ncd /\nexec env -i HOME="$HOME" PATH="$PATH" TEST_JOB="$TEST_JOB" '
            'ASAN_OPTIONS="$ASAN_OPTIONS" setsid --fork --wait '
            f'ip netns exec {self.prefix}right unshare --uts sh -c "hostname right; $*"\n'
        )
        shell.chmod(0o755)
        self.hostfile = folder / "hosts"
        self.hostfile.write_text("".join(f"{address} slots=2\n" for address in self.ADDRESSES.values()))
        self.env = {
            "OMPI_MCA_plm_rsh_agent": str(shell),
            "PRTE_MCA_plm_ssh_agent": str(shell),  # Open MPI 5 has other names
            "PRTE_MCA_prte_if_include": "wire",
            "OMPI_MCA_btl": "self,vader,tcp",
            "OMPI_MCA_oob_tcp_if_include": "wire",
        }

    def ip(self, host, command):
        subprocess.run(["ip", "-netns", self.prefix + host, *command.split()], check=True)

    def on_left(self, *line):
        enter = ["ip", "netns", "exec", self.prefix + "left", "unshare", "--uts"]
        return [*enter, "sh", "-c", 'hostname left; exec "$@"', "sh", *line]

    def cut(self):
        self.ip("right", "link set wire down")

    def switch_off_right(self, job):
        """The job's processes there end, and nothing tells the other host."""
        self.cut()
        there = subprocess.check_output(["ip", "netns", "pids", self.prefix + "right"], text=True).split()
        for pid in set(map(int, there)) & set(job.pids()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


# cred_expire is also how long a requeued job waits: 120 seconds by default.
SLURM_CONF = """
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=8 RealMemory=32768 Gres=gpu:2
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=8 RealMemory=32768 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Slurm:
    """A controller and two nodes, each of which claims two GPUs."""

    def __init__(self, cleanup):
        skip_without("munged", "slurmctld", "slurmd", "sbatch", "unshare")
        self.cleanup = cleanup
        # pytest's own folders are too deep for the names of sockets.
        self.folder = folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, ports=free_ports(3)))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        # The nodes are one host, so they must not share memory by name.
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "PMIX_MCA_gds": "hash",
            "OMP_NUM_THREADS": "1",
        }

        cleanup.callback(lambda: print((folder / "daemons.log").read_text()))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        self.start("slurmctld", "-D")
        wait_for((folder / "state/clustername").exists)
        for node in ("node1", "node2"):
            (folder / node).mkdir()
            self.start("slurmd", "-D", "-N", node)
        wait_for(lambda: self.run("sinfo", "--noheader", "--states=idle", "--format=%D") == "2")

    def start(self, *line):
        """SLURM's daemons listen on the address of their host's name."""
        with (self.folder / "daemons.log").open("a") as log:
            daemon = subprocess.Popen(
                ["unshare", "--uts", "sh", "-c", 'hostname localhost; exec "$@"', "sh", *line],
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.cleanup.callback(daemon.wait)
        self.cleanup.callback(daemon.kill)

    def run(self, *line, env=None, **options):
        env = os.environ | self.env | (env or {})
        done = subprocess.run(line, env=env, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def field(self, job, name):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:200")

    @contextlib.contextmanager
    def without(self, node):
        """SLURM does the same to a node that has stopped answering, after SlurmdTimeout."""
        self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
        try:
            yield
        finally:
            self.run("scontrol", "update", f"NodeName={node}", "State=RESUME")

    def cancel_all(self):
        self.run("scancel", "--quiet", "--partition=main")
        wait_for(lambda: not self.run("squeue", "--noheader"))
