"""The interface through which a compaction gets a memory: soft tokens that follow its summary."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from shared.policy.base import Policy
from shared.settings import Settings
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Demand
from shared.trajectory.record import Memory, Trajectory


class MemoryWriter(Settings, ABC):
    """Writes the soft tokens that follow a summary."""

    @abstractmethod
    def prepare(self, policy: Policy) -> None:
        """Load what it needs, and raise a UserError if that does not fit the policy."""

    @abstractmethod
    def outline(self, trajectory: Trajectory, summary: str, kept: Sequence[int]) -> Memory:
        """A memory with the size and the frame of the one that `write` would give, to count a context with."""

    @abstractmethod
    async def write(self, policy: Policy, trajectory: Trajectory, summary: str, kept: Sequence[int] = ()) -> Memory:
        """The memory of the context that `summary` is about to replace. Its file is attached to the trajectory.

        `kept` are the positions of the turns that stay.
        """

    def demand(
        self, policy: Policy, sampling: Demand | None, model: Dimensions, window: int, gpus: int
    ) -> Demand | None:
        """The RAM and GPU memory that writing takes, on a node with so many GPUs. `sampling` is the policy's own."""
        return None
