import contextlib
import os
import subprocess
import time
import uuid

import psutil

from tests.helpers import ROOT, command


class Started:
    """A stage, and all that it starts: those carry a mark in their environment, or a path under its TMPDIR."""

    def __init__(self, scratch, module, *arguments, **env):
        self.mark, self.scratch, self.log = uuid.uuid4().hex, scratch, scratch.with_suffix(".log")
        scratch.mkdir(exist_ok=True)
        env = {**os.environ, "STARTED_AS": self.mark, "TMPDIR": str(scratch), **env}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command(module, *arguments), cwd=ROOT, env=env, stdout=log, stderr=log)
        self._seen = set()

    def until(self, condition, timeout=600):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)
        return self

    def family(self):
        with contextlib.suppress(psutil.Error):
            self._seen.update(psutil.Process(self.process.pid).children(recursive=True))
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STARTED_AS") == self.mark and process.pid != self.process.pid:
                    self._seen.add(process)
        return [process for process in self._seen if _runs(process)]

    def ends_with(self, status):
        """And leaves no process."""
        assert self.process.wait(300) == status, self.log.read_text()
        deadline = time.monotonic() + 60
        while (left := self.family()) and time.monotonic() < deadline:
            time.sleep(0.2)
        names = [process.name() for process in left]
        for process in left:
            process.kill()
        assert not names, names
        return self.log.read_text()

    def signal(self, number):
        self.family()
        self.process.send_signal(number)
        return self


def _runs(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
