"""Runs MPI programs for the tests: with a timeout, in stores of their own, and killable.

To run one file by hand: MPIPMEM_TEST_BUILD=BUILD python3 -m pytest tests/AREA/test_NAME.py
"""

import contextlib
import fcntl
import functools
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
import uuid
from dataclasses import dataclass
from pathlib import Path

from disk import Disk

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("MPIPMEM_TEST_BUILD", SOURCE / "build")).resolve()
SHARED = SOURCE.parent / "shared"
FULL = os.environ.get("MPIPMEM_TEST_FULL") == "1"
TIMEOUT = int(os.environ.get("MPIPMEM_TEST_TIMEOUT", 120))


@functools.cache
def configured(name):
    """The value of a variable in the build tree's Makefile, or "" if it has none."""
    found = re.search(rf"^{name} = (.*)$", (BUILD / "Makefile").read_text(), re.MULTILINE)
    return found[1].strip() if found else ""


def is_open_mpi():
    return (Path(configured("MPIEXEC")).parent / "ompi_info").exists()


def sample(quick, full):
    """How many random cases to run: `full` with MPIPMEM_TEST_FULL=1."""
    return full if FULL else quick


def relink_flags():
    """What `pkg-config --cflags --libs mpipmem` gives for the build tree."""
    command = ["pkg-config", "--cflags", "--libs", BUILD / "mpipmem-uninstalled.pc"]
    return shlex.split(subprocess.check_output(command, text=True))


def pages():
    """The README and the manual."""
    return [SOURCE / "README.md", *sorted((SOURCE / "docs").rglob("*.md"))]


def variables(hints):
    return {f"MPIPMEM_{key.upper()}": str(value) for key, value in hints.items()}


def wait_until(condition, what, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.002)


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    def __str__(self):
        return (
            f"exit {self.returncode}\nstdout: {self.stdout[-3000:]}\nstderr: {self.stderr[-3000:]}"
        )


class Job:
    """A command in the background. Its processes are known by a tag in their environment."""

    def __init__(self, command, env, cwd, timeout):
        self.command = [str(word) for word in command]
        self.deadline = time.monotonic() + timeout
        self.tag = uuid.uuid4().hex
        self.on_end = lambda: None
        self.seen = {}  # a descriptor for each process that was ever found
        self.logs = [tempfile.TemporaryFile("a+b") for _ in range(2)]
        self.process = subprocess.Popen(
            self.command,
            env={**env, "TEST_JOB_TAG": self.tag},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self.logs[0],
            stderr=self.logs[1],
        )

    def _text(self, log):
        size = os.fstat(log.fileno()).st_size
        return os.pread(log.fileno(), size, 0).decode(errors="replace")

    @property
    def stdout(self):
        return self._text(self.logs[0])

    @property
    def stderr(self):
        return self._text(self.logs[1])

    def _processes(self):
        """Maps each live process of the job to its environment."""
        found = {}
        for entry in os.listdir("/proc"):
            if entry.isdigit() and int(entry) != os.getpid():
                with contextlib.suppress(OSError):
                    environment = Path("/proc", entry, "environ").read_bytes()
                    if self.tag.encode() in environment:
                        found[int(entry)] = environment
                        if entry not in self.seen:
                            self.seen[entry] = os.pidfd_open(int(entry))
        return found

    def ranks(self):
        """Maps each rank to its process; to the youngest, where a wrapper started it."""
        found = {}
        for pid, environment in sorted(self._processes().items()):
            rank = re.search(rb"(?:^|\0)(?:PMI|PMIX)_RANK=(\d+)", environment)
            if rank:
                found[int(rank[1])] = pid
        return found

    def has_ended(self):
        return self.process.poll() is not None

    def wait_for(self, text):
        """Returns once the job has printed `text`."""

        def printed():
            ended = self.has_ended()
            found = text in self.stdout or text in self.stderr
            assert found or not ended, f"ended before {text!r}: {self.wait()}"
            return found

        wait_until(printed, repr(text), self.deadline - time.monotonic())

    def signal(self, number, ranks=None, known=None):
        """Sends a signal to some ranks, or to all; at once, if ranks() is `known` already."""
        for rank, pid in (known or self.ranks()).items():
            if ranks is None or rank in ranks:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def kill(self, ranks=None):
        """kill -9 on some ranks, or on all; returns once the whole job is gone."""
        self.signal(signal.SIGKILL, ranks)
        return self.wait() if ranks is not None else self.end()

    def end(self):
        """Kills whatever is left of the job."""

        def gone():
            left = self._processes()
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not left

        self.process.kill()
        self.process.wait()
        wait_until(gone, "killed processes to end")
        # A dying process loses its environment well before its locks.
        while self.seen:
            with open(self.seen.popitem()[1], "rb", buffering=0) as process:
                assert select.select([process], [], [], TIMEOUT)[0], "a killed process stays"
        on_end, self.on_end = self.on_end, lambda: None
        on_end()
        return Result(self.process.returncode, self.stdout, self.stderr)

    def wait(self):
        """Waits for the job's end, and fails the test if that takes longer than its timeout."""
        try:
            self.process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.command} hung: {self.end()}") from None
        return self.end()


class Cluster:
    """A working directory on disk (`dir`), and a directory for stores on tmpfs (`shm`).

    All ranks share the store `shm/store` unless spread() gives each its own. `env` holds the
    environment of every command. The end of a job with test_power_loss is a power cut for `dir`
    too, and a reboot, unless the stores hold what a job without it has left.
    """

    def __init__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="mpipmem-test-")).resolve()
        self.shm = Path(tempfile.mkdtemp(prefix="mpipmem-test-", dir="/dev/shm"))
        self.disk = Disk(self.dir)
        self.was_nvram = True
        self.jobs = []
        self.mpiexec = [configured("MPIEXEC")]
        self.env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("MPIPMEM_") or key.startswith("MPIPMEM_TEST_")
        }
        self.env.update(
            MPIPMEM_PATH=str(self.shm / "store"),
            LD_PRELOAD=str(BUILD / "tests/.libs/libyield.so"),
            ASAN_OPTIONS="verify_asan_link_order=0",
            # Looking for devices would take a quarter of a short job's time.
            HWLOC_COMPONENTS="-opencl,-gl,-cuda,-nvml,-rsmi,-levelzero,-linuxio,-pci,-x86",
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_mpi_yield_when_idle="1",
            PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self.jobs:
            if job.process.returncode is None:
                job.end()
        for directory in (self.dir, self.disk.notes, self.shm):
            shutil.rmtree(directory, ignore_errors=True)

    def hint(self, **hints):
        """Gives every later command these hints, as the keywords of start() do for one."""
        self.env.update(variables(hints))
        return self

    def spread(self):
        """Makes every rank a node, with the store `shm/RANK`."""
        return self.hint(path=self.shm / "%r")

    def stand_in(self, name, script):
        """Puts a shell script first on the PATH of later commands."""
        path = self.dir / "bin" / name
        if not path.parent.exists():
            path.parent.mkdir()
            self.env["PATH"] = f"{path.parent}:{self.env['PATH']}"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)

    def lose(self, *stores):
        """Deletes stores, named by rank after spread()."""
        for store in stores:
            shutil.rmtree(self.shm / str(store))

    @contextlib.contextmanager
    def power_stays_on(self):
        """Unflushed lines are lost only once nobody holds the shadows that stand for the medium."""
        with contextlib.ExitStack() as files:
            for shadow in self.shm.rglob("~medium-*"):
                fcntl.lockf(files.enter_context(shadow.open()), fcntl.LOCK_SH, 1)
            yield

    def stored(self):
        """Every file in every store."""
        return sorted(path for path in self.shm.rglob("*") if not path.is_dir())

    def _stands_for_nvram(self):
        """What a job left in tmpfs without test_power_loss would not outlast a reboot."""
        names = [name for _, _, names in os.walk(self.shm) for name in names]
        shadowed = any(name.startswith("~medium-") for name in names)
        self.was_nvram = not names or (shadowed and self.was_nvram)
        return self.was_nvram

    def start(self, ranks, program, *args, env=None, launcher=(), timeout=TIMEOUT, **hints):
        """Starts `program`, a path in the build tree, on `ranks` ranks, or alone if that is None.

        Keywords set MPIPMEM_ variables: flush="cpu", test_power_loss="1:5". `launcher` holds
        options for mpiexec.
        """
        redundancy = hints.get("redundancy", self.env.get("MPIPMEM_REDUNDANCY"))
        if redundancy == "parity" and not configured("ISAL_LIBS"):
            raise unittest.SkipTest("built without ISA-L")
        path = BUILD / program
        command = [path if path.exists() else program, *args]
        if ranks is not None:
            command = [*self.mpiexec, *launcher, "-n", ranks, *command]
        env = {**self.env, **variables(hints), **(env or {})}
        seed = re.match(r"\d+", env.get("MPIPMEM_TEST_POWER_LOSS", ""))
        cuts = bool(seed) and self._stands_for_nvram()
        if cuts or self.disk.notes.exists():
            self.disk.watch(env, BUILD / "tests/.libs/libdisk.so", cuts)
        job = Job(command, env, self.dir, timeout)
        if cuts:
            job.on_end = lambda: self.disk.cut(int(seed[0]))
        self.jobs = [*(j for j in self.jobs if j.process.returncode is None), job]
        return job

    def run(self, ranks, program, *args, check=True, **options):
        """Runs a program to its end. Unless check=False, it must exit with 0."""
        result = self.start(ranks, program, *args, **options).wait()
        assert not check or result.returncode == 0, f"{program} {str(args)[:2000]}: {result}"
        return result

    def tool(self, *args, **options):
        """Runs `mpipmem` alone."""
        return self.run(None, "mpipmem", *args, **options)
