"""What the stages that run the agent on tasks have in common."""

import asyncio
import contextlib
import dataclasses
import logging
import pickle
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Self

from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from shared.agent.core import Core, toolbox_of
from shared.agent.review import Reviewer
from shared.cluster.session import require_extras
from shared.errors import InfrastructureError, UserError
from shared.files import cache_folder
from shared.harness.base import Harness, Loop
from shared.hub import HubFolder
from shared.run import preflight
from shared.run.basis import Basis
from shared.run.folder import RunFolder, Summary
from shared.run.habits import Habits
from shared.run.lineage import Lineage
from shared.run.logger import MetricsLog
from shared.run.overlap import Overlap, TrainedTasks, overlap
from shared.run.preflight import LEFT_OUT, LeftOut, by_flaw, first_few
from shared.run.results import Result
from shared.run.rollouts import Rollouts
from shared.sandbox.base import Sandboxes
from shared.stage.agent import AgentStage, ModelStage
from shared.stage.base import Work
from shared.tasks.base import RowTasks, Task, TaskSet
from shared.tasks.problems import Problems
from shared.trajectory.record import Trajectory


class RolloutStage(AgentStage):
    """A stage that runs the agent on tasks, in sandboxes. It first leaves out the tasks that cannot be graded."""

    takes_programs: ClassVar[bool] = True  # as its harness. One that steers the loop itself does not

    tasks: TaskSet
    sandbox: Sandboxes
    harness: Harness = Loop()
    concurrency: PositiveInt  # rollouts at a time
    preflight: bool  # grade each SWE task's gold and empty patch first, and leave out the broken tasks
    # Go on without the tasks that the preflight cannot check, as when an image is gone for good.
    leave_out_unchecked: bool = False
    _fingerprinted: list[Task] | None = PrivateAttr(None)  # held from `all_tasks` until `load_tasks` takes them
    _left_out: dict[str, LeftOut] = PrivateAttr(default_factory=dict)
    _needs_network: dict[str, bool] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _harness_fits(self) -> Self:
        if not self.takes_programs and not isinstance(self.harness, Loop):
            raise ValueError(f"{self.stage} builds the model's contexts itself, so it takes only harness=loop")
        self.harness.check_settings(self.sandbox, self.tools)
        return self

    @property
    def habits(self) -> Habits:
        return super().habits.behind(self.harness)

    def check_hardware(self) -> None:
        self.harness.check_installed()
        super().check_hardware()

    def plan(self) -> list[str]:
        try:
            self.harness.check_installed()
        except UserError as error:
            return [f"Missing: {error}"]
        return []

    def all_tasks(self) -> Sequence[Task] | None:
        if self.tasks:
            self._fingerprinted = self.tasks.load()
        return self._fingerprinted

    def load_tasks(self) -> list[Task]:
        """The tasks that have a grader. The others are noted as left out."""
        tasks = self._fingerprinted or self.tasks.load()
        self._fingerprinted = None  # `rl` sends the stage to each of its workers
        self._left_out |= {row.task_id: row for row in preflight.ungradable(tasks, self.sandbox)}
        return [task for task in tasks if task.id not in self._left_out]

    def screen(self, tasks: list[Task]) -> list[Task]:
        """The tasks to go on with. It may refuse them, before the preflight has taken its time."""
        return tasks

    def ready_to_grade(self, tasks: Sequence[Task]) -> None:
        """Make this machine ready for the tasks: their tools fit, the answers are hidden, and a sandbox starts."""
        for task in tasks:
            if tools := task.extra_tools():
                self.check_tools(tools)
        self.tasks.prepare()
        self.sandbox.withhold([self.run_dir, self.runs_dir, cache_folder()])
        if isinstance(self.tasks, RowTasks) and self.tasks.path:
            self.sandbox.withhold([self.tasks.path])
        self.harness.prepare(tasks, self.sandbox)
        if any(task.has_shell or task.runs_code for task in tasks):
            asyncio.run(self.sandbox.check())

    def ready_tasks(self) -> list[Task]:
        """The tasks, once it is sure that their sandbox starts, less the broken ones. Some may be `unchecked`."""
        self._left_out = {}
        tasks = self.screen(self.load_tasks())
        if isinstance(self.harness, Loop):  # another program brings tools of its own
            ours = toolbox_of(list(self.tools.values()), self.compaction, self.prompts)
            self.compaction.check_names({*ours, *(tool.name for task in tasks for tool in task.extra_tools())})
        if rows := list(self._left_out.values()):
            _warn(f"{len(rows)} of {len(rows) + len(tasks)} tasks have no grader, and are left out.{by_flaw(rows)}")
        self.ready_to_grade(tasks)
        listed = preflight.read_left_out(self._folder)
        if listed is not None:
            self._resume_preflight(tasks, listed)
        elif self.preflight:
            self._run_preflight(tasks, len(tasks))
        self._find_needs([task for task in tasks if task.id not in self._left_out])
        if all(task.id in self._left_out for task in tasks):
            raise InfrastructureError(
                "The preflight finds every task broken, or cannot check it. preflight=false skips it."
                + first_few([self._left_out[task.id] for task in tasks])
            )
        self._settle_unchecked()
        unchecked = self.unchecked
        kept = [task for task in tasks if task.id not in self._left_out or task.id in unchecked]
        return preflight.with_networks(kept, self._needs_network)

    @property
    def unchecked(self) -> dict[str, str]:
        """The tasks on which the preflight got no verdict, and why."""
        return {row.task_id: row.flaw for row in self._left_out.values() if row.unchecked}

    @property
    def _folder(self) -> RunFolder:
        return RunFolder(self.run_dir.expanduser())

    def _run_preflight(self, tasks: Sequence[Task], total: int) -> None:
        found = preflight.check(tasks, self.sandbox, self.concurrency)
        self._left_out |= {row.task_id: row for row in found}
        if broken := [row for row in found if not row.unchecked]:
            count = f"{len(broken)} of {total} tasks"
            _warn(f"{count} are broken, and are left out. {LEFT_OUT} lists them.{first_few(broken)}")

    def _find_needs(self, tasks: Sequence[Task]) -> None:
        """Find what grading needs of the sandbox: programs, and a network. Without them, right work would score 0."""
        self._needs_network, unchecked = preflight.find_networks(tasks, self.sandbox, self.concurrency, self._folder)
        if self.preflight:
            unchecked += preflight.require_programs(tasks, self.sandbox, self.concurrency)
        self._left_out |= {row.task_id: row for row in unchecked}

    def _resume_preflight(self, tasks: Sequence[Task], listed: Sequence[LeftOut]) -> None:
        """A resumed run keeps its verdicts. It checks the other listed tasks, and any new ones, if it can add them."""
        self._left_out |= {row.task_id: row for row in listed if not row.unchecked}
        unchecked = [row for row in listed if row.unchecked]
        if self.can_grow:
            ids = {row.task_id for row in unchecked}
            known = Basis.stored_in(self._folder).tasks
            if known is not None:
                ids |= {task.id for task in tasks if task.id not in known}
            if self.preflight:
                self._run_preflight([task for task in tasks if task.id in ids], len(tasks))
        elif unchecked:
            self._give_up(unchecked, "A resumed run keeps its tasks")

    def _settle_unchecked(self) -> None:
        """Leave out the tasks that got no verdict, or put them off, or stop: whichever the settings allow."""
        rows = [row for row in self._left_out.values() if row.unchecked]
        if not rows:
            return
        problem = f"The preflight could not check {len(rows)} tasks"
        mend = f"The same command tries them again, and leave_out_unchecked=true goes on without them.{first_few(rows)}"
        if self.leave_out_unchecked:
            self._give_up(rows, "leave_out_unchecked is set")
        elif self.can_grow:
            _warn(f"{problem}, so this run will be incomplete. {mend}")
        else:
            raise InfrastructureError(f"{problem}, and {self.stage} cannot add tasks once it has begun. {mend}")

    def _give_up(self, rows: Sequence[LeftOut], reason: str) -> None:
        self._left_out |= {row.task_id: LeftOut(row.task_id, f"It was never checked. {row.flaw}") for row in rows}
        _warn(f"{reason}, so {len(rows)} tasks that the preflight could not check are left out.{first_few(rows)}")

    def begin(self, folder: RunFolder) -> Summary:
        if self.preflight or self._left_out:
            preflight.write_left_out(folder, self._left_out.values())
        preflight.write_networks(folder, self._needs_network)
        unchecked = len(self.unchecked)
        counts = {
            "tasks_left_out": len(self._left_out) - unchecked,
            "tasks_unchecked": unchecked,
            "tasks_with_network": sum(self._needs_network.values()),
        }
        return super().begin(folder) | {name: count for name, count in counts.items() if count}

    def describe_tasks(self) -> str:
        """The tasks, in the words of a plan. They are counted only if that needs no download."""
        if isinstance(self.tasks, RowTasks) and not (self.tasks.path and self.tasks.path.expanduser().exists()):
            return f"the tasks of {self.tasks.path or self.tasks.dataset}"
        tasks = f"{len(self.load_tasks())} tasks"
        return f"{tasks} (and not {len(self._left_out)} more, which are left out)" if self._left_out else tasks


def _warn(message: str) -> None:
    logging.getLogger(__name__).warning(message)


class PolicyStage(RolloutStage, ModelStage):
    """A stage that runs a policy of the user's choice on every task."""

    repeats: PositiveInt  # rollouts of each task
    ray_address: str | None = None  # of a running cluster, whose other nodes then run rollouts too
    # The share of the rollouts that the infrastructure may lose. With more, the run ends with status 1.
    max_failure_rate: float = Field(0.2, ge=0, le=1)
    _samples: bool = PrivateAttr(True)  # false if the folder has every rollout, so that no model is loaded
    _unopened: bytes = PrivateAttr(b"")  # this stage for the other nodes, from before it loaded anything

    @property
    def reviewer(self) -> Reviewer | None:
        return None

    def plan(self) -> list[str]:
        where = f" on each node of {self.ray_address}" if self.ray_address else ""
        return [f"Run {self.describe_tasks()} x {self.repeats}, {self.concurrency} at a time{where}.", *super().plan()]

    def check_hardware(self) -> None:
        super().check_hardware()
        if self.ray_address:
            require_extras("ray")

    def check_summary(self, summary: Summary) -> None:
        lost = summary.get("infrastructure_errors", 0)
        total = summary.get("pairs") or lost + summary.get("graded", 0)  # `evaluate.branch` counts pairs
        if lost > self.max_failure_rate * total:
            raise InfrastructureError(
                f"{lost} of {total} rollouts were lost, which is over max_failure_rate={self.max_failure_rate:g}. "
                "Their rows say why, and the same command runs them again."
            )

    def prepare_rescoring(self) -> Work:
        self._samples = False
        return self.prepare()

    def ready(self) -> tuple[list[Task], Core]:
        """The tasks to run, and the core to run them with."""
        if self.ray_address:
            unopened = self.model_copy()
            unopened._fingerprinted = None  # the nodes are sent only the tasks that are run
            self._unopened = pickle.dumps(unopened)
        tasks = self.ready_tasks()
        if not self._samples:
            return tasks, self.core(self.policy)
        return tasks, self.ready_core([task.id for task in tasks])

    def roll_out(self, tasks: Sequence[Task], core: Core, folder: RunFolder, log: MetricsLog) -> list[Result]:
        """Run the rollouts that the folder lacks, and give the results of them all."""
        core = dataclasses.replace(core, reviewer=self.reviewer)
        rollouts = Rollouts(core, self.sandbox, folder, log, unchecked=self.unchecked, harness=self.harness)
        rollouts.forget_ungraded(self._left_out, self.repeats)
        with contextlib.ExitStack() as stack:
            if self.ray_address and self._samples:
                from shared.cluster.nodes import on_other_nodes

                start = partial(_NodeRunner, self._unopened, tasks)
                rollouts.nodes = stack.enter_context(on_other_nodes(self.ray_address, start, self.concurrency))
            return rollouts.run(tasks, self.repeats, self.concurrency)


class MeasuringStage(PolicyStage):
    """A stage whose rollouts are a test of the model, and so not on tasks that it was trained on."""

    takes_programs = False

    trained_tasks: TrainedTasks  # what to do with tasks that the model was trained on
    _overlap: Overlap = PrivateAttr(Overlap((), "refuse"))

    def untrained(self, problems: Problems) -> set[str]:
        """The ids to go on with. If the model was trained on some, `trained_tasks` decides: it may refuse them."""
        writer = self.compaction.writer
        of_network = Lineage.of_network(writer) if isinstance(writer, HubFolder) else Lineage()
        self._overlap = overlap(problems, self.trained_tasks, Lineage.of(self.model), of_network)
        return set(problems) - self._overlap.left_out

    def begin(self, folder: RunFolder) -> Summary:
        return super().begin(folder) | self._overlap.summary()


class _NodeRunner:
    """Runs rollouts on another node, with a policy and sandboxes of its own."""

    def __init__(self, unopened: bytes, tasks: Sequence[Task]) -> None:
        stage: PolicyStage = pickle.loads(unopened)
        stage.ready_to_grade(tasks)
        if stage.preflight and not stage.sandbox.runs_images:  # the programs are this node's own
            preflight.require_programs(tasks, stage.sandbox, stage.concurrency)
        self._tasks = {task.id: task for task in tasks}
        self._sandboxes = stage.sandbox
        self._harness = stage.harness
        self._core = dataclasses.replace(stage.ready_core(list(self._tasks)), reviewer=stage.reviewer)

    async def __call__(self, task_id: str, repeat: int) -> Trajectory:
        return await self._harness.run_rollout(self._core, self._tasks[task_id], self._sandboxes, repeat)
