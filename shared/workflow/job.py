"""One job of a sweep, as a launcher's worker runs it: in a process of its own, on its share of the devices.

The worker only waits. So a job that crashes or is killed costs the launcher nothing, and the others go on.
"""

import contextlib
import fcntl
import itertools
import os
import shlex
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shared.child import child
from shared.cluster.threads import usable_cores
from shared.files import write_whole
from shared.workflow import warm
from shared.workflow.receipt import RECEIPT_VARIABLE, Receipt


class JobState(BaseModel):
    """How far a job has come."""

    words: str  # such as "started on core 3", or why it failed
    status: int | None = None  # the exit status, once it has ended
    pid: int | None = None  # while it runs


class DeviceShare(BaseModel):
    """The devices of this machine that one job has to itself."""

    cores: list[int]
    gpus: list[str] = []  # as CUDA_VISIBLE_DEVICES names them

    def describe(self) -> str:
        parts = [_listed("GPU", self.gpus)] if self.gpus else []
        return " and ".join([*parts, _listed("core", self.cores)])


def _listed(kind: str, names: Sequence[object]) -> str:
    if len(names) > 8:
        return f"{len(names)} {kind}s"
    plural = "s" if len(names) > 1 else ""
    return f"{kind}{plural} {','.join(map(str, names))}"


class JobCommand(BaseModel):
    """A job as a command line, which is one run of a stage."""

    argv: list[str]
    run_dir: Path
    processes: int = 1  # that compute at once, and so divide its cores
    is_warm: bool = False  # its process is a copy of one that has imported the libraries

    @property
    def log(self) -> Path:
        """Where its output goes, if other jobs run beside it."""
        return Path(f"{self.run_dir}.log")

    def run_here(self) -> JobState:
        """Run it on all of this machine, with its output where ours goes."""
        return self._run({}, None, lambda pid: None)

    def run_logged(self, env: Mapping[str, str], started: Callable[[int], None]) -> JobState:
        """Run it with these variables added. `started` gets the id of its process."""
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            self.log.touch(0o600)  # its tasks may be private
            self._note(f"$ {shlex.join(self.argv)}")
        except OSError as error:
            return JobState(words=f"run_dir: cannot write to {self.log}: {error.strerror}.", status=2)
        state = self._run({**env, "PYTHONUNBUFFERED": "1"}, self.log, started)
        with contextlib.suppress(OSError):  # a full disk may be what ended it
            self._note(state.words)
        return state

    def _note(self, line: str) -> None:
        with self.log.open("a") as log:
            log.write(f"{line}\n")

    def _start(self, env: Mapping[str, str], log: Path | None) -> AbstractContextManager[Any]:
        return warm.forked(self.argv, env, log) if self.is_warm and log else child(self.argv, env, log)

    def _run(self, env: Mapping[str, str], log: Path | None, started: Callable[[int], None]) -> JobState:
        began = time.monotonic()
        with tempfile.NamedTemporaryFile() as receipt:
            with self._start({**env, RECEIPT_VARIABLE: receipt.name}, log) as process:
                started(process.pid)
                try:
                    status = process.wait()
                except KeyboardInterrupt:
                    process.terminate()
                    if process.wait() == 130:  # it has said how to resume
                        sys.exit(130)
                    raise
            error = Receipt.read(Path(receipt.name)).error
        if status:
            return JobState(words=error or _cause(status), status=status)
        return JobState(words=f"done in {timedelta(seconds=round(time.monotonic() - began))}", status=0)


def _cause(status: int) -> str:
    """Why a job ended that gave no message."""
    if status < 0:
        return f"It was killed by signal {-status} ({signal.strsignal(-status)})."
    if status == 130:
        return "It was interrupted."
    return f"It ended with status {status}. Its output says why."


class Board(BaseModel):
    """What a sweep and its launcher's workers share, in a folder: the jobs, the devices, and each job's state."""

    folder: Path
    jobs: list[JobCommand]
    shares: list[DeviceShare]  # none under Slurm, which gives each job its devices
    threads: str | None  # the user's OMP_NUM_THREADS. In a worker, that variable may be joblib's

    @property
    def launcher_log(self) -> Path:
        return self.folder / "launcher.log"

    def store(self) -> None:
        write_whole(self.folder / "board.json", self.model_dump_json())

    def state(self, number: int) -> JobState | None:
        """None until that job starts."""
        file = self.folder / f"{number}.json"
        return JobState.model_validate_json(file.read_text()) if file.exists() else None

    def post(self, number: int, state: JobState) -> None:
        write_whole(self.folder / f"{number}.json", state.model_dump_json())

    @contextlib.contextmanager
    def free_share(self) -> Iterator[DeviceShare]:
        """A share that no other job has, for the length of the block. There is one for each worker."""
        for number, share in itertools.cycle(enumerate(self.shares)):
            with (self.folder / f"share-{number}").open("a") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.01)
                    continue
                yield share
                return


def work(folder: Path, number: int) -> None:
    """Run one job of the board in this folder, and post its state there."""
    board = Board.model_validate_json((folder / "board.json").read_text())
    job = board.jobs[number]
    if not board.shares and os.environ["SLURM_PROCID"] != "0":  # a job's first node starts Ray on its others
        return
    env = {}
    with contextlib.ExitStack() as stack:
        if board.shares:
            share = stack.enter_context(board.free_share())
            cores, place = len(share.cores), share.describe()
            if hasattr(os, "sched_setaffinity"):  # macOS has none, and there the thread count must do
                os.sched_setaffinity(0, share.cores)
            if share.gpus:
                env["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
        else:
            cores = min(int(os.environ["SLURM_CPUS_ON_NODE"]), len(usable_cores()))
            place = f"{socket.gethostname()}, as Slurm's job {os.environ['SLURM_JOB_ID']}"
        env["OMP_NUM_THREADS"] = env["MKL_NUM_THREADS"] = board.threads or str(max(cores // job.processes, 1))

        def started(pid: int) -> None:
            board.post(number, JobState(words=f"started on {place}. Its output is in {job.log}", pid=pid))

        board.post(number, job.run_logged(env, started))
