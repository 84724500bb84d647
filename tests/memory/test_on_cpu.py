"""An actor that is placed on a CPU gives what transformers' own model gives, for less."""

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from memory import actor as actor_module
from memory.actor import Actor, Part
from memory.encoder import Encoder
from memory.objective import Objective
from memory.ranks import Ranks
from shared.policy.model import Model
from tests.memory.actors import make_actor, make_network
from tests.memory.test_encoder import earlier, example


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(actor_module, "_LARGE", 0)


@pytest.fixture(scope="module", params=[*actor_module._PLAIN_FAMILIES, "qwen3_5"])
def published(request, tiny_model, tmp_path_factory):
    """Its files are in bfloat16."""
    model = make_actor(request.param, tiny_model.renderer.tokenizer, tmp_path_factory.mktemp("actor"))
    folder = tmp_path_factory.mktemp("published")
    weights = model.weights(dtype=torch.bfloat16)
    for name, weight in weights.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(weight)
    weights.save_pretrained(folder)
    tiny_model.renderer.tokenizer.save_pretrained(folder)
    return Model(path=str(folder))


def actors(model, tokens_per_pass, checkpointing=False):
    plain, placed = (Actor(model.weights(dtype=torch.float32), Ranks("cpu"), tokens_per_pass) for _ in range(2))
    if checkpointing:
        placed.model.gradient_checkpointing_enable({"use_reentrant": False})
    placed.place()
    return plain, placed


@pytest.mark.parametrize("tokens_per_pass", [30, 1000])
@pytest.mark.slow
def test_every_part_that_is_read_is_the_same(published, tokens_per_pass):
    plain, placed = actors(published, tokens_per_pass)
    sequences = [plain.embed(np.arange(5, stop)) for stop in (50, 36)]
    late, tapped = [Part(0, 39, 45, ()), Part(1, 27, 31, ())], Part(0, 3, 40, (0, 2))
    for parts in ([*late, tapped], [*late, Part(1, 2, 20, (1, 3))], [tapped]):
        ours, theirs = placed.read_parts(sequences, parts), plain.read_parts(sequences, parts)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.slow
def test_a_batchs_loss_and_gradient_are_the_same(published, checkpointing):
    batch = [
        example(published, result="r" * 40),
        example(published, summary="a longer summary", response="ok"),
        example(published, summary="so far", earlier=earlier("y")),
    ]
    results = []
    for actor in actors(published, 1000, checkpointing):
        network = make_network(published)
        network.gradient_checkpointing = actor.recomputes
        loss = Objective(Encoder(actor, network)).backward(batch)
        results.append((loss, torch.cat([weight.grad.flatten() for weight in network.parameters()])))
    (plain_loss, plain), (loss, ours) = results
    assert loss == pytest.approx(plain_loss, rel=1e-5)
    assert (ours - plain).norm() < 1e-4 * plain.norm()


def test_the_summary_is_read_once_for_the_network_and_the_student(actor):
    _, placed = actors(actor, 1000)
    one, lengths = example(actor), []
    placed.layers[0].register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    encoder = Encoder(placed, make_network(actor))
    Objective(encoder).backward([one])
    positions = sum(lengths)
    slots = len(encoder.carried([one.chain])[0])
    assert positions == (one.size - 1) + (len(one.student) - 1 + slots + len(one.response) - 1)


def test_a_matrix_is_narrowed_only_if_it_loses_nothing():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=8, **sizes))
    model.model.layers[0].bfloat16().float()
    Actor(model, Ranks("cpu"), 1).place()
    kinds = [{weight.dtype for weight in layer.parameters() if weight.ndim == 2} for layer in model.model.layers]
    assert kinds == [{torch.bfloat16}, {torch.float32}]


def _on_two_ranks(rank, path, batch, folder):
    actor_module._LARGE = 0
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model, ranks = Model(path=path), Ranks("cpu")
    actor, network = Actor(model.weights(dtype=torch.float32), ranks, 1000), make_network(model)
    actor.place()
    network.gradient_checkpointing = actor.recomputes
    ranks.shard(network, network.layers)
    loss = Objective(Encoder(actor, network)).backward(batch)
    gradient = torch.cat([weight.grad.full_tensor().flatten() for weight in network.parameters()])
    torch.save((loss, gradient), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.soak
@pytest.mark.parametrize("published", ["qwen2"], indirect=True)
@pytest.mark.parametrize("count", [1, 3])
def test_two_ranks_give_the_same_loss_and_gradient(published, count, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    batch = [example(published, "r" * 20 * size, "so far" * size, "go on" * size) for size in range(1, count + 1)]
    torch.multiprocessing.spawn(_on_two_ranks, (published.path, batch, tmp_path), nprocs=2)
    network = make_network(published)
    plain_loss = Objective(Encoder(actors(published, 1000)[0], network)).backward(batch)
    plain = torch.cat([weight.grad.flatten() for weight in network.parameters()])
    loss, ours = torch.load(tmp_path / "0.pt")
    assert loss == pytest.approx(plain_loss, rel=1e-5)
    assert (ours - plain).norm() < 1e-4 * plain.norm()
