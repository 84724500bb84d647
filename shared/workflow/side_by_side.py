"""The steps of experiments, as many at once as this machine holds. Each is run as a sweep's job is.

A step that fails stops only those that rest on it.
"""

import contextlib
import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from shared.cluster.threads import limit_spinning
from shared.console import console
from shared.errors import InfrastructureError, UserError
from shared.hardware import gpu_sizes_gb
from shared.workflow.job import DeviceShare, JobCommand, JobState
from shared.workflow.needs import PlannedStep
from shared.workflow.resources import JobNeeds, device_shares, most_at_once, ray_address_of


def run_side_by_side(steps: Sequence[PlannedStep]) -> dict[str, JobState]:
    """Run the steps, which are in an order that works. Gives the last state of each that was started."""
    stages = [step.stage for step in steps]
    if any(map(ray_address_of, stages)):
        raise UserError("Steps that share a machine each start their own Ray. Leave out ray_address or --side-by-side.")
    needs = JobNeeds.of(stages, gpu_sizes_gb())
    shares = device_shares(needs, min(most_at_once(needs), len(steps)))
    threads = os.environ.setdefault("OMP_NUM_THREADS", str(max(len(shares[0].cores) // needs.processes, 1)))
    os.environ |= {"MKL_NUM_THREADS": threads, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    limit_spinning()
    console.print(f"Steps: {len(steps)}. They run up to {len(shares)} at a time.")
    return _Schedule(steps, shares).run()


class _Schedule:
    """Starts each step once its inputs are made and a share is free. The head of the longest chain goes first."""

    def __init__(self, steps: Sequence[PlannedStep], shares: Sequence[DeviceShare]) -> None:
        chains = _chain_lengths(steps)
        self._waiting = sorted(steps, key=lambda step: -chains[step.name])
        self._names = set(chains)
        self._free = list(shares)
        self._running: dict[Future[JobState], tuple[PlannedStep, DeviceShare]] = {}
        self._states: dict[str, JobState] = {}
        self._pids: dict[str, int] = {}  # of the steps that run
        self._is_stopping = False

    def run(self) -> dict[str, JobState]:
        with ThreadPoolExecutor(len(self._free)) as pool:
            try:
                while self._start_ready(pool):
                    ended, _ = wait(self._running, return_when=FIRST_COMPLETED)
                    for future in ended:
                        self._note_end(future)
            finally:
                self._stop()
        return self._states

    def _start_ready(self, pool: ThreadPoolExecutor) -> bool:
        """Gives whether any step now runs."""
        made = {name for name, state in self._states.items() if state.status == 0}
        ready = [step for step in self._waiting if self._names.intersection(step.command.inputs.values()) <= made]
        for step in ready[: len(self._free)]:
            self._waiting.remove(step)
            share = self._free.pop()
            self._running[pool.submit(self._run_step, step, share)] = step, share
        return bool(self._running)

    def _run_step(self, step: PlannedStep, share: DeviceShare) -> JobState:
        """A step is not held to its cores, so it can use those that another leaves idle."""
        command = step.command
        argv = [command.interpreter(), "-m", command.stage, *command.arguments]
        is_warm = sys.platform == "linux" and not command.python and not gpu_sizes_gb()  # CUDA cannot be forked
        job = JobCommand(argv=argv, run_dir=step.folder.path, is_warm=is_warm)

        def started(pid: int) -> None:
            self._pids[step.name] = pid
            console.print(f"{step.name}: started. Its output is in {job.log}")
            if self._is_stopping:
                self._stop()

        try:
            return job.run_logged({"CUDA_VISIBLE_DEVICES": ",".join(share.gpus)} if share.gpus else {}, started)
        finally:
            self._pids.pop(step.name, None)

    def _note_end(self, future: Future[JobState]) -> None:
        step, share = self._running.pop(future)
        self._free.append(share)
        state = self._states[step.name] = future.result()
        first_line = state.words.partition("\n")[0]
        outcome = f"failed. {first_line}" if state.status else first_line
        if not state.status and not step.finished:
            outcome += ", but incomplete. The same command completes it."
        console.print(f"[{len(self._states)}/{len(self._names)}] {step.name}: {outcome}")

    def _stop(self) -> None:
        self._is_stopping = True
        for name in list(self._pids):
            with contextlib.suppress(KeyError, ProcessLookupError):  # it has just ended
                os.kill(self._pids.pop(name), signal.SIGTERM)


def _chain_lengths(steps: Sequence[PlannedStep]) -> dict[str, int]:
    """For each step, the most steps that must run in turn from it on."""
    lengths: dict[str, int] = {}
    for step in reversed(steps):
        users = [other.name for other in steps if step.name in other.command.inputs.values()]
        lengths[step.name] = 1 + max((lengths[user] for user in users), default=0)
    return lengths


def failure_of(steps: Sequence[PlannedStep], states: dict[str, JobState]) -> Exception | None:
    """The one error that names each step that failed. It is the user's mistake only if each failure is."""
    failed = {name: state for name, state in states.items() if state.status}
    if not failed:
        return None
    lines = [f"{len(failed)} of {len(steps)} steps failed. The same command resumes."]
    for step in steps:
        if step.name in failed:
            lines.append(f"- {step.name}, whose output is in {step.folder.path}.log")
            lines.append(textwrap.indent(failed[step.name].words, "    "))
    if left := [step.name for step in steps if step.name not in states]:
        lines.append(f"These rest on a failed step, so they were not run and have no result: {', '.join(left)}.")
    kind = UserError if all(state.status == 2 for state in failed.values()) else InfrastructureError
    return kind("\n".join(lines))
