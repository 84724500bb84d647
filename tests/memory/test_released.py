"""Checkpoints in the layouts that Remory's authors released. Their real weights are out of a test's reach."""

import asyncio
import json
import random
import shutil
import string

import pytest
import torch
from safetensors.torch import load, load_file

from evaluate.branch import branches
from evaluate.stage import Evaluate
from memory import released
from memory.checkpoint import WEIGHTS, load_network, read_card
from memory.compaction import Borrowed, Remory
from memory.examples import example_of
from memory.network import Network
from memory.stage import MemoryStage
from shared.agent.compaction import Auto, Fixed
from shared.errors import UserError
from shared.policy.decoding import embed
from shared.policy.local import Local
from shared.policy.model import Model
from shared.rehearsal.release import config_for, random_tensors, tensor_shapes, write_release
from shared.run.lineage import Lineage
from shared.trajectory.context import build_context
from shared.trajectory.reading import read_trajectories, read_trajectory
from shared.trajectory.record import NO_NAME, Call, Compacted, Frame, Memory, Observation, Opening, Output, Trajectory
from shared.trajectory.renderer import SLOT
from shared.workflow.needs import needs
from tests.helpers import COMPACT, run, run_here, typed, write_lines
from tests.memory.actors import make_actor, save_network, save_release, tiny_config
from tests.memory.plain_release import PlainRelease
from tests.memory.test_in_the_loop import carry_on, slots_of
from tests.memory.test_training import arguments  # noqa: F401
from tests.shared.workflow.test_provenance import commits, hub  # noqa: F401

pytestmark = pytest.mark.usefixtures("whole_summaries")


class Conversation:
    """A trajectory under our writer, and the same messages under the plain reference."""

    def __init__(self, actor, layout, folder):
        config, self.actor, self.draws = tiny_config(layout, actor), actor, random.Random(0)
        self.writer, self.policy = Remory(path=save_release(actor, folder, layout)), Local(model=actor)
        self.writer.prepare(self.policy)
        self.ours = Trajectory(task_id="t", events=[Opening(system="Be", task="Task")])
        opening = [{"role": "system", "content": "Be"}, {"role": "user", "content": "Task"}]
        self.plain = PlainRelease(config, random_tensors(config), actor.weights(), actor.renderer.tokenizer, opening)
        self.turns = {}  # the messages of each turn in the context, by its position

    def text(self, length):
        return "".join(self.draws.choices(string.ascii_uppercase, k=length))

    def take_turn(self, length):
        said, result = self.text(3), self.text(length)
        self.turns[len(self.ours.events)] = [
            {"role": "assistant", "content": said},
            {"role": "user", "content": result},
        ]
        self.ours.events += [Output(text=said), Observation(text=result)]

    def compact(self, keep):
        """Gives our memory, once it and the next prompt have been compared with the reference's."""
        summary, kept = self.text(5), list(self.turns)[len(self.turns) - keep :]
        removed = [message for turn in list(self.turns) if turn not in kept for message in self.turns.pop(turn)]
        self.plain.compact(removed, summary)
        outline = self.writer.outline(self.ours, summary, kept)
        memory = asyncio.run(self.writer.write(self.policy, self.ours, summary, kept))
        self.ours.events.append(Compacted(summary=summary, memory=memory, kept=kept, proactive=False))

        slots = load(self.ours.attached(memory))["slots"]
        torch.testing.assert_close(slots, self.plain.slots(), atol=1e-4, rtol=0)
        assert memory.depths == tuple(depth for _, depth in self.plain.nodes) and outline.slots == len(slots)
        ids = torch.tensor(self.actor.renderer.prompt(build_context(self.ours.events)))
        prompt = self.plain.prompt([message for messages in self.turns.values() for message in messages])
        torch.testing.assert_close(embed(self.plain.model, ids, [slots]), prompt, atol=1e-4, rtol=0)
        # Both go on from the same slots, since a random actor magnifies their rounding up to a thousand times.
        self.plain.nodes = list(zip(slots.split(12), memory.depths, strict=True))
        return memory


@pytest.mark.parametrize(("layout", "family"), [("dflash", "qwen3"), ("dflash2", "qwen3"), ("dflash2", "qwen3_5")])
@torch.no_grad()
def test_qwens_layouts_give_the_slots_and_the_prompts_of_the_plain_description(layout, family, actor, tmp_path):
    talk = Conversation(make_actor(family, actor.renderer.tokenizer, tmp_path / "actor"), layout, tmp_path / "network")
    talk.take_turn(300)
    talk.take_turn(20)
    assert talk.compact(keep=1).depths == (2, 1, 1, 1)  # seven blocks, of which four are merged
    talk.take_turn(190)
    assert talk.compact(keep=0).depths == (3, 2, 2, 1)  # the first two blocks hold the old slots
    for _ in range(7 if family == "qwen3" else 0):
        talk.take_turn(1)
        depths = talk.compact(keep=1).depths
    assert family != "qwen3" or depths[0] == 10  # beyond the last depth that has an embedding


@pytest.mark.parametrize("family", ["qwen3", "glm5_next"])
@torch.no_grad()
def test_glms_encoder_gives_the_slots_and_the_prompts_of_the_plain_description(family, actor, tmp_path):
    talk = Conversation(make_actor(family, actor.renderer.tokenizer, tmp_path / "actor"), "glm", tmp_path / "network")
    talk.take_turn(300)
    talk.take_turn(20)
    assert talk.compact(keep=1).depths == (2, 1, 1, 1)
    assert talk.compact(keep=1).depths == (2, 1, 1, 1)  # no turn is new
    talk.take_turn(100)
    assert talk.compact(keep=0).depths == (2, 2, 1, 1)  # three old nodes are merged with a new one
    first, same, last = slots_of(talk.ours)
    assert torch.equal(first, same) and torch.equal(first[:12], last[:12])


_HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "local_window": 2048}
_QWEN = _HEADS | {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 5, "max_depth": 8}
_GLM = _HEADS | {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 6, "compression_ratio": 16}


@pytest.mark.parametrize(
    ("layout", "sizes", "taps", "count"),
    [
        ("dflash", _QWEN, [1, 16, 31, 46, 61], 1_940_016_388),
        ("dflash2", _QWEN, [5, 19, 33, 47, 61], 2_005_757_188),
        ("glm", _GLM, [0, 11, 22, 33, 44], 1_241_576_960),
    ],
)
def test_the_full_size_configs_give_the_releases_tensors_and_counts(layout, sizes, taps, count, actor, tmp_path):
    config = config_for(layout, actor) | {"residual": {"block_tokens": 1024, "compression_ratio": 16}}
    config["compressor"] |= sizes | {"target_layer_ids": taps}
    config["residual"]["memory_budget"] = 4096
    if layout == "glm":
        del config["residual"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    shape = Remory(path=tmp_path).shape_at_hand()
    with torch.device("meta"):
        network = Network(shape, 1.0)
        theirs = {name: torch.empty(size) for name, size in tensor_shapes(config).items()}
    network.load_state_dict(released.renamed(theirs, network.state_dict(), tmp_path), assign=True)
    assert sum(map(torch.numel, network.parameters())) == sum(map(torch.numel, theirs.values())) == count
    assert (shape.block, shape.slots, shape.budget) == (1024, 64, 4096) and 0.999 * count < shape.parameters < count
    assert layout != "dflash2" or len(theirs) + 1 == 117  # as its authors count them, with the output's scale


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "opens", "closes"),
    [("qwen3_5_think", "<|im_start|>user\n", "<|im_end|>\n"), ("glm4moe", "<|user|>\n", "")],
)
@pytest.mark.parametrize("task", ["The task", ""])
def test_under_a_real_template_a_frame_gives_two_labelled_messages(templated, template, opens, closes, task):
    renderer = templated(template).renderer
    frame = Frame(before_summary=f"{opens}S: ", after_summary=closes, before_memory=f"{opens}M: ", after_memory=closes)
    compacted = Compacted(summary="so far", memory=Memory(name=NO_NAME, slots=2, frame=frame), proactive=False)
    context = build_context([Opening(system="Be", task=task), compacted, Observation(text="Go on")])
    chat = [{"role": "user", "content": text} for text in (task, "S: so far", "M: @@", "Go on") if text]
    for ids, is_prompt in (renderer.prompt(context), True), (renderer.transcript(context), False):
        whole = renderer.tokenizer.apply_chat_template(
            [{"role": "system", "content": "Be"}, *chat], tokenize=False, add_generation_prompt=is_prompt
        )
        place = ids.index(SLOT)
        assert "@@".join(map(renderer.tokenizer.decode, (ids[:place], ids[place + 2 :]))) == whole


@torch.no_grad()
def test_in_the_loop_the_record_rebuilds_the_prompt_and_training_makes_the_same_memory(actor, tmp_path):
    writer = Remory(path=save_release(actor, tmp_path / "network"))
    trajectory, core = carry_on(actor, Fixed(threshold=230, keep_turns=2, memory=writer), steps=5, result="r" * 230)
    trajectory.save(tmp_path / "run.json")
    saved = read_trajectory(tmp_path / "run.json")
    assert len(saved.memories) > 1 and {len(each.kept) for each in saved.compactions} == {0, 1}
    for turn in saved.turns[1:]:
        prompt = actor.renderer.prompt(build_context(saved.events[: saved.events.index(turn)]))
        assert turn.usage.input_tokens == len(prompt) < 230  # so the kept turns were chosen for the memory's true size
    example = example_of(saved, actor.renderer, keep_task=True, frame=saved.memories[0].frame)
    torch.testing.assert_close(writer._encoder.carried([example.chain])[0], slots_of(saved)[-1], atol=1e-4, rtol=0)
    assert example.student[: example.student.tolist().index(SLOT)].tolist() == prompt[: prompt.index(SLOT)]

    last = saved.events.index(saved.compactions[-1])
    saved.events[last] = saved.events[last].model_copy(update={"memory": None})
    assert saved.events[last].kept
    assert asyncio.run(branches.start("memory", core, saved, last)).memories == trajectory.memories

    ours = Remory(path=save_network(actor, tmp_path / "ours"))
    ours.prepare(core.policy)
    with pytest.raises(UserError, match="another frame"):
        asyncio.run(ours.write(core.policy, trajectory, "S"))


def test_a_call_to_compact_is_left_out_and_a_borrowed_memory_keeps_its_frame(actor, tmp_path):
    call = Output(text=COMPACT, calls=(Call(id="c", name="compact"),))
    writer, runs = Remory(path=save_release(actor, tmp_path / "network")), {}
    for name, keep in ("a", 0), ("b", 1):  # where its one turn is kept too, there would be nothing else to encode
        runs[name], _ = carry_on(actor, Auto(memory=writer, keep_turns=keep), [call], 3, name, name * 20)
        runs[name].save(tmp_path / "runs" / f"{name}.json")
        read = f"<|user|>T<|end|><|assistant|>look<|end|><|user|>{name * 20}<|end|>"
        assert runs[name].memories[0].encoder[0].input_tokens == len(actor.renderer.tokenizer.encode(read))
    control, _ = carry_on(actor, Auto(memory=Borrowed(path=tmp_path / "runs")), [call], 3, "b", "b" * 20)
    assert control.memories == [runs["a"].memories[0].model_copy(update={"encoder": ()})] and control.memories[0].frame


def opened(folder, model):
    return load_network(folder, read_card(folder, model))


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("selector.weight", torch.zeros(2), "selector.weight has no place"),
        ("summary_attention.2.gate", torch.zeros(1), "summary_attention.2.gate has no place"),
        ("layers.1.mlp_conv.base_kernel", None, "lacks layers.1.mlp_conv.base_kernel"),
        ("output_embedding_rms", None, "lacks output_embedding_rms"),
        ("fc.weight", torch.zeros(64, 32), r"fc.weight has the shape \(64, 32\) and not \(32, 64\)"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_its_name(actor, tmp_path, name, tensor, cause):
    config = tiny_config("dflash2", actor)
    tensors = random_tensors(config) | {name: tensor}
    write_release(tmp_path / "network", config, {name: each for name, each in tensors.items() if each is not None})
    with pytest.raises(UserError, match=cause):
        opened(tmp_path / "network", actor)


@pytest.mark.parametrize(
    ("layout", "key", "value", "cause"),
    [
        ("dflash", "compressor.max_depth", 4, "max_depth: Input should be 8"),
        ("dflash", "compressor.local_window", 64, "`local_window` must be twice"),
        ("dflash", "compressor.compression_ratio", 16, "one `compression_ratio`"),
        ("dflash", "compressor.num_key_value_heads", 3, "a multiple of `kv_heads`"),
        ("dflash2", "compressor.dflash2.conv_kernel_size", 3, "conv_kernel_size: Input should be 2"),
        ("dflash2", "compressor.dflash2", None, "needs the section `dflash2`"),
        ("glm", "feature_view", "block_output", "feature_view: Input should be"),
        ("dflash", "compressor.hidden_size", 64, "whose width is 32 and not 64"),
        ("glm", "compressor.target_layer_ids", [0, 4], "which has no layer 4"),
        ("dflash", "summary_contract.student_memory_after_ids", [9999], "does not write student_memory_after_ids"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_with_the_cause(actor, tmp_path, layout, key, value, cause):
    section = config = tiny_config(layout, actor)
    tensors, (*parents, name) = random_tensors(config), key.split(".")
    for parent in parents:
        section = section[parent]
    section[name] = value
    write_release(tmp_path / "network", config, tensors)
    with pytest.raises(UserError, match=cause):
        opened(tmp_path / "network", actor)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.safetensors", lambda old: old[:-1] + b"!", "model.safetensors has the checksum"),
        ("config.json", lambda old: old.replace(b"72", b"84"), "config.json has the checksum"),
        ("config.json", lambda old: old[:-9], "config.json cannot be read"),
        ("manifest.json", lambda old: b"{}", "config_sha256: Field required"),
        ("manifest.json", None, "manifest.json cannot be read"),
        ("model.safetensors", None, "model.safetensors cannot be read"),
    ],
)
def test_a_changed_or_missing_file_is_refused(actor, tmp_path, name, change, cause):
    file = save_release(actor, tmp_path / "network") / name
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(UserError, match=cause):
        opened(file.parent, actor)


def test_another_actor_is_refused_and_one_that_cannot_be_told_gets_a_warning(actor, tmp_path, caplog):
    folder = save_release(actor, tmp_path / "network")
    opened(folder, actor)
    assert not caplog.text
    copy = shutil.copytree(actor.folder, tmp_path / "copy")
    opened(folder, Model(path=str(copy)))
    assert "no hash by which to tell" in caplog.text
    Lineage().after("sft", {}, ()).write(copy)
    with pytest.raises(UserError, match="which `sft` has trained"):
        opened(folder, Model(path=str(copy)))
    with pytest.raises(UserError, match="us/other, another repository"):
        opened(folder, Model(path="us/other"))


@pytest.mark.slow
def test_training_goes_on_from_qwens_release_and_keeps_its_frame_and_depths(arguments, actor, brief_actor, tmp_path):  # noqa: F811
    start = save_release(brief_actor, tmp_path / "start")
    slow = "train.reconstruct.lr=1e-12", "train.continue.lr=1e-12", "compaction.keep_turns=1"
    summary = run_here(MemoryStage, tmp_path / "run", *arguments, *slow, f"network.path={start}")
    assert summary["reconstruct"]["steps"] and summary["continue"]["steps"]
    trained = tmp_path / "run/model"
    assert read_card(trained, brief_actor) == read_card(start, brief_actor)
    torch.testing.assert_close(load_file(trained / WEIGHTS), opened(start, brief_actor).state_dict())

    before, after = (
        carry_on(actor, Fixed(threshold=60, memory=Remory(path=path)), steps=3)[0] for path in (start, trained)
    )
    assert [(each.frame, each.depths) for each in after.memories] == [(e.frame, e.depths) for e in before.memories]
    assert max(after.memories[-1].depths) > 1
    torch.testing.assert_close(slots_of(after), slots_of(before), atol=1e-4, rtol=0)

    with pytest.raises(UserError, match="GLM's released encoder"):
        typed(MemoryStage, *arguments, f"network.path={save_release(brief_actor, tmp_path / 'glm', 'glm')}").prepare()


@pytest.mark.slow
def test_a_name_on_the_hub_needs_a_revision_and_a_dry_run_does_not_miss_it(actor, capsys, tmp_path):
    words = "tasks=smoke", f"model.path={actor.path}", "compaction=remory", "compaction.memory.path=us/network"
    (need,) = [need for need in needs(typed(Evaluate, *words), ()) if need.what == "us/network"]
    with pytest.raises(UserError, match="also set the `revision`"):
        need.check()
    for more, is_missing in ((), True), (("compaction.memory.revision=main",), False):
        with pytest.raises(FileNotFoundError):  # a dry run writes no summary
            run_here(Evaluate, tmp_path / "run", *words, *more, "dry_run=true")
        assert ("us/network, which does not exist" in capsys.readouterr().out) == is_missing


@pytest.mark.soak
def test_a_run_takes_its_network_from_the_hub_at_the_revision_named(hub, brief_actor, tmp_path):  # noqa: F811
    def push(name, folder):
        return hub.push(name, {file.name: file.read_bytes() for file in folder.iterdir()} | {"paper.pdf": b"long"})

    def evaluate(name, *more, status=0, **env):
        own = "logger=none", f"run_dir={tmp_path / name}", "compaction.memory.path=us/network"
        return run("evaluate", *words, *own, *more, env=hub.env | env, status=status)

    def memories(name):
        return [memory.name for each in read_trajectories(tmp_path / name) for memory in each.memories]

    def push_release(layout):
        config = tiny_config(layout, brief_actor) | {"target_model": "us/actor", "target_revision": "0" * 40}
        write_release(tmp_path / layout, config)
        return push("us/network", tmp_path / layout)

    tasks = write_lines(tmp_path / "tasks.jsonl", [{"id": "one", "prompt": "say one", "check": "true"}])
    words = "tasks=shell sandbox=unsandboxed prompts=smoke protocol=smoke agent.max_steps=2 sampling.max_tokens=8"
    words += f" compaction=remory compaction.threshold=8 model.path=us/actor tasks.path={tasks}"
    words, model = words.split(), push("us/actor", brief_actor.folder)
    old, new = push_release("dflash"), push_release("dflash2")

    assert "at another commit" in evaluate("old", f"compaction.memory.revision={old}").stderr
    evaluate("new", "compaction.memory.revision=main")
    evaluate("offline", f"compaction.memory.revision={old}", HF_HUB_OFFLINE="1")
    evaluate("folder", f"compaction.memory.path={tmp_path / 'dflash'}")
    assert memories("old") and memories("old") == memories("offline") == memories("folder") != memories("new")
    assert set(commits(tmp_path / "new")[0]) == {model, new} and not any("pdf" in path for path in hub.requests)
    assert "does not give it at the revision v9" in evaluate("none", "compaction.memory.revision=v9", status=2).stderr
