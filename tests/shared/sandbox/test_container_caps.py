"""Each command is bounded by itself, a few times over its cap, in case the cap fails."""

import asyncio
import subprocess

import pytest

from evaluate.stage import Evaluate
from shared.agent.loop import run_rollout
from shared.sandbox.apptainer import Apptainer
from shared.sandbox.bubblewrap import Bubblewrap
from shared.sandbox.caps import Caps
from shared.sandbox.docker import Docker
from shared.tasks.shell import ShellTask
from tests.helpers import Scripted, bash, lacking, make_core, observations, typed
from tests.shared.sandbox.engines import real_engine, stand_in, with_image
from tests.shared.sandbox.test_caps import HOLD

pytestmark = pytest.mark.slow
# It tries again, since the first process has /dev/null for its input during an errand.
END_THE_CONTAINER = r"for _ in {1..60}; do printf 'exit\0' > /proc/1/fd/0; sleep 1; done"


@pytest.fixture(scope="module", params=["stand-in", pytest.param("engine", marks=pytest.mark.peers)])
def capped(request, bubblewrap_problem, tmp_path_factory):
    if bubblewrap_problem and request.param == "stand-in":
        lacking(bubblewrap_problem)
    folder = tmp_path_factory.mktemp("docker")
    with with_image(real_engine() if request.param == "engine" else stand_in(folder), folder) as docker:
        yield docker.model_copy(update={"caps": Caps(memory_gb=0.05, processes=20, disk_gb=0.02)})


def after(command, sandboxes):
    core = make_core(Scripted(turns=[bash("touch done"), bash(command), "Done."]))
    return asyncio.run(run_rollout(core, ShellTask(id="t", prompt="p", check="test -f done"), sandboxes))


def test_every_sandbox_has_the_same_caps_by_default():
    for kind in (Bubblewrap, Apptainer, Docker):
        choice = f"sandbox={kind.__name__.lower()}"
        stage = typed(Evaluate, "tasks=smoke", "policy=replay", "policy.path=none", choice)
        assert stage.sandbox.caps == kind().caps == Caps(memory_gb=16, processes=4096, disk_gb=20)


@pytest.mark.parametrize(
    "greedy",
    [
        "for i in {1..6}; do head -c 10M /dev/zero > /root/$i; done; sleep 50",
        "exec 3> big; rm big; head -c 60M /dev/zero >&3; sleep 50",
    ],
)
def test_a_container_over_its_disk_ends_and_is_graded(capped, greedy):
    trajectory = after(greedy, capped)
    assert (trajectory.ending.status, trajectory.reward) == ("disk_limit", 1)


def test_the_image_does_not_count_against_the_disk(capped):
    small = capped.model_copy(update={"caps": Caps(disk_gb=0.003)})  # the image is larger
    trajectory = after("head -c 1M /dev/zero > file; sleep 2.5", small)
    assert (trajectory.ending.status, trajectory.reward) == ("finished", 1)


@pytest.mark.parametrize(
    ("greedy", "ours", "engines"),
    [
        ("for i in {1..40}; do setsid sleep 50 & done; sleep 50", "20 processes", "fork"),
        (f"for i in 1 2 3; do {HOLD.format('30M', 10)} & done; wait; echo", "0.05 GB of memory", "Killed"),
    ],
)
def test_memory_and_processes_are_capped_even_where_the_engine_has_no_cgroups(capped, greedy, ours, engines):
    trajectory = after(greedy, capped)
    said = observations(trajectory)[-1]
    assert (trajectory.ending.status, trajectory.reward) == ("finished", 1)
    assert f"over the cap of {ours}" in said or engines in said


def test_a_lost_container_gives_no_reward(capped):
    trajectory = after(END_THE_CONTAINER, capped)
    assert (trajectory.ending.status, trajectory.reward) == ("infrastructure_error", None)


def test_a_container_that_another_harness_works_in_has_the_caps(capped):
    async def status():
        async with capped.container(capped.image, network=False) as name:
            greedy = [capped.program, "exec", name, "bash", "-c", "head -c 60M /dev/zero > /big; sleep 50"]
            return await asyncio.to_thread(subprocess.call, greedy)

    assert asyncio.run(status()) != 0
