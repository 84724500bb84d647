"""v2 holds a `collect` run in format version 2. One rollout was lost and run again, and the filters kept one of two."""

import asyncio
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load

from collect.stage import Collect
from memory.compaction import Remory
from shared.policy.local import Local
from shared.policy.model import Model
from shared.run.folder import RunFolder
from shared.run.rollouts import lost_attempts
from shared.trajectory.reading import read_trajectories, read_trajectory
from shared.workflow.provenance import read_starts
from tests.helpers import run_here

COLLECT = [
    "tasks=shell",
    "tasks.path=tasks.jsonl",
    "sandbox=unsandboxed",
    "protocol=native",
    "prompts=smoke",
    "judge=none",
    "pricing=autocompact",
    "policy=endpoint",
    "policy.base_url=http://127.0.0.1:28471/v1",
    "policy.model=scripted",
    "policy.retries=0",
    "concurrency=1",
    "max_failure_rate=1",
]


def test_its_run_opens_whole_and_is_finished_under_the_command_that_made_it(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v2"), tmp_path / "v2"))
    folder = RunFolder(Path("collect"))
    summary = folder.summary()
    assert run_here(Collect, folder.path, *COLLECT) == summary and summary["cost_usd"] > summary["graded_cost_usd"]
    assert [row["dropped_for"] for row in folder.read_rows("results.jsonl")] == [None, "failed"]
    assert len(read_starts(folder)) == 2 and len(list(lost_attempts(folder))) == 1
    first = read_trajectories(folder.path)[0]
    assert first.opening.examples[0].assistant == "Done." and first.turns[0].received.items[0]["reasoning_content"]


@pytest.mark.parametrize(("name", "network"), [("joined", "v1/memory/model"), ("framed", "v2/network")])
def test_a_stored_network_writes_the_stored_memories_through_merges_kept_turns_and_compactions(name, network):
    """`joined` was written before any memory had a frame. The other network has one, in version 2 of its card."""
    stored = Path(__file__).parent
    writer, policy = Remory(path=stored / network), Local(model=Model(path=str(stored / "v1/actor")))
    writer.prepare(policy)
    run = read_trajectory(stored / f"v2/memories/{name}.json")
    assert len(run.memories) == 3 and len(run.memories[-1].encoder) > 2
    for compacted in run.compactions:
        before = run.prefix(run.events.index(compacted))
        memory = asyncio.run(writer.write(policy, before, compacted.summary, compacted.kept))
        assert memory.model_copy(update={"name": compacted.memory.name}) == compacted.memory
        again, slots = load(before.attached(memory)), load(run.attached(compacted.memory))
        torch.testing.assert_close(again, slots, atol=1e-5, rtol=1e-3)  # processors round differently
