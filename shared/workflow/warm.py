"""Running `python -m STAGE` in a copy of a process that has already imported torch and transformers.

Those imports take longer than a small step's work. This module imports nothing of ours, since the copy loads it before
it has its own output and environment.
"""

import atexit
import contextlib
import multiprocessing
import os
import runpy
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import connection
from multiprocessing.context import ForkServerProcess
from pathlib import Path

# None of them starts a thread. Ray would read a run's own settings as it loads, and W&B make a temporary folder that
# the first copy to end would remove.
_LIBRARIES = ["hydra", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"]
_LOCK = threading.Lock()  # starting one process reads the exit status of the others, which can be read only once


class _Copy(ForkServerProcess):
    def wait(self) -> int | None:
        connection.wait([self.sentinel])
        with _LOCK:
            self.join()
            return self.exitcode


@contextlib.contextmanager
def forked(argv: Sequence[str], env: Mapping[str, str], log: Path) -> Iterator[_Copy]:
    """As `shared.child.child`, for this Python and -m. The libraries read our own variables, and not those of `env`."""
    process = _Copy(target=_run_module, args=(argv[2:], env, log))
    with _LOCK:
        multiprocessing.set_forkserver_preload(_LIBRARIES)
        process.start()
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _run_module(words: Sequence[str], env: Mapping[str, str], log: Path) -> None:
    os.setsid()
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    os.environ.update(env)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.argv = list(words)
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave without them


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGTERM)
