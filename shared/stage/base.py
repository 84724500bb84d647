"""The base class of every stage: its common settings, and the methods that a launch calls.

A launch checks the hardware and the estimates, and calls `prepare`, which gives the work. It then claims the run
folder, calls `begin`, does the work, and stores its summary.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import NonNegativeInt

from shared.policy.model import Model
from shared.run.folder import RunFolder, Summary
from shared.run.logger import Logger, MetricsLog
from shared.run.roles import Margins, Role
from shared.settings import Settings
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Estimate
from shared.tasks.base import Task

Work = Callable[[RunFolder, MetricsLog], Summary]


class Stage(Settings, ABC):
    """A command's whole config as a typed object, with the methods that run it."""

    repeats_work: ClassVar[bool] = False  # the same command does it all again, since its inputs may have changed
    can_grow: ClassVar[bool] = False  # its work on a task depends on no other, so a run can get more tasks or repeats
    scoring_keys: ClassVar[tuple[str, ...]] = ()  # patterns of settings that change only what is made of the rollouts

    stage: str
    run_name: str
    runs_dir: Path
    run_dir: Path  # the same command with the same run_dir resumes
    label: str | None  # its row in a report
    caveat: str | None  # printed under that row's table
    role: Role | None = None  # a report sets a method against its rivals and controls
    against: tuple[str, ...] = ()  # for a method: the labels of those, if it is not all of them
    margins: Margins | None = None  # for a method: the least difference that matters, by the name of a measure
    dry_run: bool  # check the config and print the plan, and run nothing
    seed: NonNegativeInt
    logger: Logger
    # Of memory and disk: refuse a run that cannot fit. Or only warn, or ignore.
    estimates: Literal["enforce", "warn", "ignore"] = "enforce"
    use_incomplete_inputs: bool = False  # go on from a run that lost some of its rollouts

    @property
    def unread(self) -> set[str]:
        """The settings whose data this run does not load."""
        return set()

    @property
    def is_named_by_config(self) -> bool:
        """Whether its folder has the default name, a hash of its config."""
        return False

    @property
    def owner_only(self) -> bool:
        """Whether its folder is closed to other users even if no task or input is private. Read after `prepare`."""
        return False

    def only_scores(self, key: str) -> bool:
        """Whether this config key may change with no need for new rollouts."""
        return any(fnmatchcase(key, pattern) for pattern in self.scoring_keys)

    def all_tasks(self) -> Sequence[Task] | None:
        """The tasks that it is given, if it runs any, before some are left out."""
        return None

    def plan(self) -> list[str]:
        """What a run would do, beyond what the config shows. Downloads nothing."""
        return []

    @property
    def loaded_model(self) -> Model | None:
        """The model whose weights this run holds."""
        return None

    def estimate(self, model: Dimensions, gpus: Sequence[float]) -> Estimate:
        """The memory and disk that the run needs, if `loaded_model` has these dimensions.

        `gpus` are the sizes of a node's GPUs, in GiB, for a policy to sample on.
        """
        return Estimate()

    def check_hardware(self) -> None:
        """Raise a UserError if this machine cannot do the run. It is called before anything is loaded."""

    def begin(self, folder: RunFolder) -> Summary:
        """Store what `prepare` decided, before the work starts. Gives entries for the summary."""
        return {}

    def tidy(self, folder: RunFolder) -> None:
        """Remove what a finished run need not keep. The same command does it again, so a kill may cut it short."""

    def check_summary(self, summary: Summary) -> None:
        """Raise an InfrastructureError if too much was lost for the figures to stand. They are stored by then."""

    def prepare_rescoring(self) -> Work:
        """As `prepare`, for a finished run that needs no new rollout."""
        return self.prepare()

    @abstractmethod
    def prepare(self) -> Work:
        """Load and check the inputs, and give the work to do.

        A summary with `complete: false` tells the same command to take the work up again.
        """
