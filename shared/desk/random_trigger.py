"""A control for AutoCompact: as many compactions, at moments that nobody chose."""

import random

from pydantic import Field

from shared.agent.compaction import NearTheEnd
from shared.agent.core import Core
from shared.trajectory.record import Trajectory


class RandomTrigger(NearTheEnd):
    """A compaction that asks for a summary at random, and near the window's end as `auto` does."""

    chance: float = Field(ge=0, le=1)  # before each turn but the first

    async def before_turn(self, core: Core, trajectory: Trajectory) -> None:
        rng = random.Random(f"trigger {core.seed} {trajectory.task_id} {trajectory.repeat} {len(trajectory.events)}")
        if self.can_make_room(trajectory) and rng.random() < self.chance:
            await self.compact(core, trajectory, proactive=False)
        else:
            await super().before_turn(core, trajectory)

    def headroom(self, core: Core, trajectory: Trajectory) -> float:
        return 0  # it may fire at any turn
