"""The base of all SWE tasks, and the preflight that tries their gold patches."""

from abc import abstractmethod
from typing import ClassVar, Self

from pydantic import PositiveFloat

from shared.errors import InfrastructureError
from shared.sandbox.base import NoSafeNetwork, Sandboxes, Workspace
from shared.tasks.base import Agent, Task
from shared.tasks.faults import BrokenTests
from shared.tasks.swe import git
from shared.trajectory.record import Grade, Trajectory

CONDA = "for root in /opt/miniconda3 /opt/conda; do [ ! -d $root/envs/testbed ] || . $root/bin/activate testbed; done"
_GOLD_FAILS = "Its gold patch fails."


class PatchTask(Task):
    """A SWE task: the agent works in one sandbox, and its patch is tested in another. A kind defines `failure`."""

    known_by = "id"
    no_change: ClassVar[str] = ""  # a patch that mends nothing

    patch: str = ""  # the gold patch
    image: str | None = None
    workdir: str = "/testbed"
    test_timeout: PositiveFloat = 1800
    test_network: bool = True  # its tests may have a network, if the gold patch needs one
    needs_network: bool = False  # the preflight found that it does

    async def workspace(self, sandboxes: Sandboxes) -> Workspace:
        """The workspace that the agent works in: the repository, without its history."""
        return Workspace(path=self.workdir, image=self.image, profile=CONDA, setup=git.FORGET_HISTORY)

    @abstractmethod
    async def failure(self, patch: str, sandboxes: Sandboxes) -> str:
        """Why the patch does not resolve the task, or "" if it does."""

    async def flaw(self, sandboxes: Sandboxes) -> str:
        _, flaw = await self.examined(sandboxes)
        return flaw

    async def examined(self, sandboxes: Sandboxes) -> tuple[Self, str]:
        """This task as it should be graded, and its flaw or "". Its gold patch must pass, and no change must fail."""
        task, flaw = await self.with_what_it_needs(sandboxes)
        try:
            if not flaw and not await task.failure(self.no_change, sandboxes):
                flaw = "It passes with no change."
        except BrokenTests as error:
            flaw = f"{_GOLD_FAILS} {error}"
        return task, flaw

    def may_have_network(self, sandboxes: Sandboxes) -> bool:
        """Whether the preflight may try the gold patch with a network, if it fails without one."""
        return self.test_network and bool(self.patch) and sandboxes.runs_images

    def with_network(self) -> Self:
        return self.model_copy(update={"needs_network": True})

    async def with_what_it_needs(self, sandboxes: Sandboxes) -> tuple[Self, str]:
        """This task, with a network if its gold patch passes only with one. And its flaw, if that never passes."""
        if not self.patch:
            return self, ""
        try:
            failure = await self.failure(self.patch, sandboxes)
        except BrokenTests as error:
            return self, f"{_GOLD_FAILS} {error}"
        if not failure:
            return self, ""
        if not self.may_have_network(sandboxes):
            return self, f"{_GOLD_FAILS} {failure}"
        try:
            still_failing = await self.with_network().failure(self.patch, sandboxes)
        except NoSafeNetwork as error:
            return self, f"{_GOLD_FAILS} It may need a network, and cannot have one. {error} {failure}"
        except InfrastructureError as error:
            hint = "tasks.test_network=false does not try that"
            raise InfrastructureError(f"Its gold patch could not be tried with a network ({hint}). {error}") from error
        if still_failing:
            return self, f"{_GOLD_FAILS} {still_failing}"
        if await self.failure(self.patch, sandboxes):  # once more, since the first failure may have been chance
            return self.with_network(), ""
        return self, ""

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        async with sandboxes.open(await self.workspace(sandboxes)) as sandbox:
            base = await git.head(sandbox)
            await agent(sandbox)
            patch = await git.take_patch(sandbox, base)
        if patch is None:
            detail = "No patch could be taken: the repository is broken, or the diff is over 20 MB."
            return Grade(reward=0, detail=detail, patch="")
        return await self._grade(patch, sandboxes)

    async def grade_again(self, trajectory: Trajectory, sandboxes: Sandboxes) -> Grade | None:
        if not trajectory.grade or not trajectory.grade.patch:
            return trajectory.grade
        return await self._grade(trajectory.grade.patch, sandboxes)

    async def _grade(self, patch: str, sandboxes: Sandboxes) -> Grade:
        failure = await self.failure(patch, sandboxes)
        detail = f"It changed no file.\n{failure}" if failure and not patch else failure
        return Grade(reward=float(not failure), detail=detail, patch=patch)
