import asyncio
import dataclasses
import json

import httpx
import pytest
import torch
from safetensors.torch import load

from evaluate.branch.stage import Branch
from evaluate.stage import Evaluate
from evaluate.summhay.stage import SummHay
from memory.checkpoint import CONFIG, WEIGHTS, load_network, read_card
from memory.compaction import Borrowed, Remory
from memory.examples import example_of, history_of, without_compactions
from rl.stage import Rl
from shared.agent.compaction import Auto, Fixed
from shared.agent.loop import run_agent
from shared.errors import UserError
from shared.policy.base import Sampling
from shared.policy.decoding import DecodingJob
from shared.policy.local import Local
from shared.policy.model import Model
from shared.trajectory.context import build_context
from shared.trajectory.reading import read_trajectories, read_trajectory
from shared.trajectory.record import Call, Observation, Opening, Output, Trajectory
from shared.trajectory.renderer import SLOT
from tests.evaluate.test_summhay import HAYSTACK
from tests.helpers import COMPACT, make_core, run_here, typed, write_lines
from tests.memory.actors import make_actor, make_encoder, save_network, save_release
from tests.shared.gateway.serving import LET_IN, in_thread
from tests.shared.policy.test_local import decode

pytestmark = pytest.mark.usefixtures("whole_summaries")
GREEDY = Sampling(temperature=0, max_tokens=6)


def carry_on(model, compaction, last=(), steps=2, task_id="task", result="r" * 60):
    """A random model, from a history that is already long."""
    events = [Opening(system="", task="T", tools=("bash",)), Output(text="look"), Observation(text=result), *last]
    trajectory, policy = Trajectory(task_id=task_id, events=events), Local(model=model)
    compaction.writer.prepare(policy)
    core = dataclasses.replace(make_core(policy, compaction, max_steps=steps), sampling=GREEDY)
    asyncio.run(run_agent(core, trajectory, None))
    return trajectory, core


def slots_of(trajectory):
    return [load(trajectory.attached(memory))["slots"] for memory in trajectory.memories]


@torch.no_grad()
@pytest.mark.slow
def test_a_saved_run_rebuilds_the_exact_input_and_training_makes_the_same_memory(any_actor, tmp_path):
    writer = Remory(path=save_network(any_actor, tmp_path / "network"))
    trajectory, core = carry_on(any_actor, Fixed(threshold=60, keep_turns=0, memory=writer), steps=3)
    trajectory.save(tmp_path / "run.json")
    saved, encoder = read_trajectory(tmp_path / "run.json"), make_encoder(any_actor)
    assert len(saved.memories) == 2

    position, turn = saved.events.index(saved.turns[-1]), saved.turns[-1]
    prompt = any_actor.renderer.prompt(build_context(saved.events[:position]))
    assert turn.usage.input_tokens == len(prompt) and prompt.count(SLOT) == saved.memories[-1].slots
    embeds = encoder.actor.table(torch.tensor([*prompt, *turn.sample.ids]).clamp(min=0))
    embeds[prompt.index(SLOT) : prompt.index(SLOT) + prompt.count(SLOT)] = slots_of(saved)[-1]
    logprobs = encoder.actor.model(inputs_embeds=embeds[None]).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert logprobs.max(-1).values.tolist() == pytest.approx(turn.sample.logprobs, abs=2e-3)

    example = example_of(saved, any_actor.renderer, keep_task=True)
    torch.testing.assert_close(encoder.carried([example.chain])[0], slots_of(saved)[-1], atol=1e-4, rtol=1e-4)

    bill, read = core.pricing.bill(saved), [u.input_tokens for memory in saved.memories for u in memory.encoder]
    assert read[0] == len(example.chain[0].ids) and bill.encoder_cost_usd == pytest.approx(sum(read) / 1e3)
    assert bill.cost_usd == pytest.approx((bill.input_tokens + bill.output_tokens + sum(read)) / 1e3)


def test_the_agents_own_call_gets_a_memory_and_the_control_gets_another_tasks(actor, tmp_path):
    call = Output(text=COMPACT, calls=(Call(id="c", name="compact"),))
    compaction, runs = Auto(memory=Remory(path=save_network(actor, tmp_path / "network"))), {}
    for name in "ab":
        runs[name], _ = carry_on(actor, compaction, [call], steps=3, task_id=name, result=name * 20)
        runs[name].save(tmp_path / "runs" / f"{name}.json")
    assert runs["a"].compactions[0].proactive and not torch.equal(*slots_of(runs["a"]), *slots_of(runs["b"]))
    forced = history_of(without_compactions(runs["a"].events[: runs["a"].events.index(call)]), "S", actor.renderer)
    assert runs["a"].memories[0].encoder[0].input_tokens == len(forced.ids)  # as in training, with no call at its end
    control, _ = carry_on(actor, Auto(memory=Borrowed(path=tmp_path / "runs")), [call], 3, "b", "b" * 20)
    assert torch.equal(*slots_of(control), *slots_of(runs["a"]))

    runs["a"].memories[0].file_beside(tmp_path / "runs/a.json").write_bytes(b"other")
    with pytest.raises(UserError, match="missing or damaged"):
        slots_of(read_trajectory(tmp_path / "runs/a.json"))


def test_the_same_ids_with_other_memory_do_not_share_a_result(actor):
    """Whether they are decoded together, or one after the other by the same generator."""
    torch.manual_seed(0)
    jobs = [DecodingJob([7, 8, SLOT, SLOT, 9], GREEDY, (), 0, torch.randn(2, 32)) for _ in range(2)]
    fresh, generator = [decode(actor.weights(), [job])[0] for job in jobs], Local(model=actor).generator

    async def sharing():
        return [await generator.generate(job) for job in jobs] + await asyncio.gather(*map(generator.generate, jobs))

    assert fresh[0][0] != fresh[1][0]
    for (ids, logprobs), (own_ids, own_logprobs) in zip(asyncio.run(sharing()), fresh * 2, strict=True):
        assert ids == own_ids and logprobs == pytest.approx(own_logprobs, abs=1e-4)


def test_a_network_goes_with_its_own_actor_wherever_that_is_kept(actor, tmp_path):
    folder = save_network(actor, tmp_path / "network")
    actor.weights().bfloat16().save_pretrained(tmp_path / "moved", max_shard_size="20KB")
    card = read_card(folder, Model(path=str(tmp_path / "moved")))
    with pytest.raises(UserError, match=r"was trained for .* and model\.path is .*other"):
        read_card(folder, make_actor("qwen3", actor.renderer.tokenizer, tmp_path / "other", seed=1))
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9])
    with pytest.raises(UserError, match="does not hold the network"):
        load_network(folder, card)
    (folder / CONFIG).write_text(json.dumps({"format_version": 3}))
    with pytest.raises(UserError, match="format version 3"):
        read_card(folder, actor)


def test_a_policy_that_takes_no_embeddings_is_refused_before_the_run():
    remory = "tasks=smoke", "compaction=remory", "compaction.memory.path=network"
    with pytest.raises(UserError, match="only policy=local"):
        typed(Evaluate, *remory, "policy=replay", "policy.path=runs")
    with pytest.raises(UserError, match="RL cannot run with memory"):
        typed(Rl, *remory)


@pytest.mark.slow
def test_summhay_with_memory_and_then_as_much_text_and_branches_from_both(actor, endpoint, tmp_path):
    endpoint.answer = lambda request: json.dumps({"verdict": "tie" if "action A" in str(request) else "none"})
    data = f"data={write_lines(tmp_path / 'tides.json', [HAYSTACK])}"
    words = "tasks.question=Why", "prompts.summary_request=sum", "compaction.closing=now", "compaction.summary_tokens=4"
    model = f"model.path={actor.path}", "sampling.max_tokens=4", *endpoint.as_policy("judge")
    network = f"compaction.memory.path={save_network(actor, tmp_path / 'network')}"
    conditions = {"memory": [network], "summary": [], "summary_plus": [f"compaction.path={tmp_path}/memory"]}
    sizes = {
        name: run_here(SummHay, tmp_path / name, data, *words, *model, f"condition={name}", *more)["answer_context"]
        for name, more in conditions.items()
    }
    (memory,), (summary,), (plus,) = (read_trajectories(tmp_path / name) for name in conditions)
    (slots,) = slots_of(memory)
    assert memory.compactions[0].summary == summary.compactions[0].summary
    assert sizes["memory"] - sizes["summary"] == len(slots) == plus.outputs[1].usage.output_tokens

    for source in ("memory", "summary"):  # the one has its memory taken away, and the other is given one
        folder = tmp_path / f"from {source}"
        run_here(Branch, folder, f"source.path={tmp_path / source}", *model, "compaction=remory", network)
        with_memory, without = read_trajectories(folder)
        assert torch.equal(slots_of(with_memory)[0], slots) and not without.memories
        assert with_memory.turns[-1].usage.input_tokens - without.turns[-1].usage.input_tokens == len(slots)


@pytest.mark.slow
@pytest.mark.parametrize(("save", "threshold"), [(save_network, 90), (save_release, 170)])
def test_through_the_gateway_an_actor_with_memory_gives_the_loops_greedy_tokens(actor, tmp_path, save, threshold):
    """A random model is cut off in every turn, and the client answers that as the loop does."""
    settings = (
        f"model.path={actor.path}",
        "sampling.temperature=0",
        "sampling.max_tokens=6",
        "prompts.summary_request=sum",
    )
    settings += "compaction=remory", f"compaction.memory.path={save(actor, tmp_path / 'network')}"
    settings += f"compaction.threshold={threshold}", "compaction.keep_turns=1"
    settings += "prompts.system=Be", "prompts.cut_off=Shorter"
    core = typed(Evaluate, "tasks=smoke", "agent.max_steps=16", *settings).ready_core()
    looped = Trajectory(task_id="t", events=[core.opening("T", has_shell=True)])
    asyncio.run(run_agent(core, looped, None))

    messages = [{"role": "system", "content": "Be"}, {"role": "user", "content": "T"}]
    with in_thread(tmp_path, *settings) as url, httpx.Client(timeout=60, headers=LET_IN) as client:
        for _ in looped.turns:
            reply = client.post(f"{url}/chat/completions", json={"messages": messages}).json()
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "Shorter"}]
    (served,) = read_trajectories(tmp_path / "trajectories")
    assert len(looped.memories) >= 2 and served.memories == looped.memories
    assert [output.sample for output in served.outputs] == [output.sample for output in looped.outputs]
