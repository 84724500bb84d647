"""The actor's features, the memory made from them, and the loss of a batch."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from transformers import Gemma2Config, Gemma2ForCausalLM

from memory.actor import Actor
from memory.examples import ActorHistory, MemoryExample, example_of
from memory.network import Block
from memory.objective import Objective
from memory.ranks import Ranks
from shared.errors import UserError
from shared.trajectory.record import Compacted, Observation, Opening, Output, Trajectory
from shared.trajectory.renderer import SLOT
from tests.memory.actors import make_encoder


def example(model, result="a result", summary="S", response="go on", earlier=(), task_id="task"):
    events = [Opening(system="", task="T"), *earlier, Output(text="look"), Observation(text=result)]
    events += [Compacted(summary=summary, proactive=False), Output(text=response)]
    return example_of(Trajectory(task_id=task_id, events=events), model.renderer, keep_task=True)


def earlier(result):
    return Output(text="x"), Observation(text=result), Compacted(summary="OLD", proactive=False)


@torch.no_grad()
def test_what_the_encoder_the_teacher_and_the_student_read(actor):
    def text(ids):
        return "@".join(
            actor.renderer.tokenizer.decode(part[part != SLOT]) for part in np.split(ids, *np.where(ids == SLOT))
        )

    made = example(actor, earlier=earlier("y"))
    turn = "<|end|><|assistant|>look<|end|><|user|>a result<|end|><|assistant|>"
    assert text(made.teacher) == "<|user|>T<|end|><|assistant|>x<|end|><|user|>y" + turn
    assert (text(made.student), text(made.response)) == ("<|user|>T\n\nS@<|end|><|assistant|>", "go on<|end|>")
    last = made.chain[1]
    assert (text(last.ids[last.start :]), text(last.summary[last.summary_start :])) == ("\n\nOLD@" + turn, "\n\nS")


@torch.no_grad()
def test_a_padded_batch_read_in_chunks_gives_the_models_own_states(any_actor):
    model, lengths, sizes = any_actor.weights(), (37, 11), []
    actor = Actor(model, Ranks("cpu"), tokens_per_pass=20)
    ids = [torch.randint(5, 100, (length,), generator=torch.Generator().manual_seed(0)) for length in lengths]
    sequences = [actor.embed(row.numpy()) for row in ids]
    with actor.layers[0].register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].shape[:2].numel())):
        tapped, final = actor.read(sequences, [3, 10], taps=(0, 2)), actor.read(sequences, [0, 0])
    assert max(sizes) <= 20
    for row, start, features, states in zip(ids, (3, 10), tapped, final, strict=True):
        whole = model(input_ids=row[None], output_hidden_states=True)
        torch.testing.assert_close(states @ actor.head.weight.T, whole.logits[0], atol=2e-3, rtol=2e-3)
        if whole.hidden_states[1].ndim == 3:
            plain = torch.cat([whole.hidden_states[1][0], whole.hidden_states[3][0]], -1)[start:]
        else:  # GLM's streams have no plain form, so one chunk is the reference
            (plain,) = Actor(model, Ranks("cpu"), 1000).read([actor.embed(row.numpy())], [start], taps=(0, 2))
        torch.testing.assert_close(features, plain, atol=2e-3, rtol=2e-3)


@torch.no_grad()
def test_over_the_budget_the_oldest_slots_go_through_the_actor_again(actor):
    encoder, (history,) = make_encoder(actor), example(actor, result="r" * 30).chain
    decoder, embeds = encoder.actor.decoder, encoder.actor.embed(history.ids)
    summary = decoder(input_ids=torch.tensor(history.summary)[None]).last_hidden_state[0, history.summary_start :]

    def features(sequence):
        states = decoder(inputs_embeds=sequence[None], output_hidden_states=True)
        (tapped,) = encoder.actor.read([sequence], [history.start], encoder.network.shape.taps)
        torch.testing.assert_close(tapped[:, :32], states.hidden_states[1][0, history.start :])
        return tapped

    leaves = [encoder.network([Block(rows, 0, 0)], [summary])[0] for rows in features(embeds).split(8)]
    parent = encoder.network([Block(features(torch.cat([embeds[: history.start], *leaves[:4]])), 1, 0)], [summary])[0]
    (encoded,) = encoder([history], [None])
    assert len(leaves) == 5 and encoded.passes == [len(embeds), len(history.summary), history.start + 8]
    torch.testing.assert_close(encoded.slots, torch.cat([parent, leaves[4]]), atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_memory_depends_on_the_past_and_the_summary_and_never_on_the_response(actor):
    encoder = make_encoder(actor)

    def memory(**changes):
        return encoder.carried([example(actor, **{"earlier": earlier("one")} | changes).chain])[0]

    assert torch.equal(memory(), memory(response="something else entirely"))
    for changes in ({"result": "b result"}, {"summary": "Z"}, {"earlier": earlier("two")}):
        assert not torch.allclose(memory(), memory(**changes), atol=1e-4)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.slow
def test_a_batchs_loss_and_gradient_are_those_of_the_models_own_logits(any_actor, checkpointing):
    encoder = make_encoder(any_actor, tokens_per_pass=150)
    actor, network = encoder.actor, encoder.network
    batch = [
        example(any_actor, result="r" * 40),
        example(any_actor, response="ok"),
        example(any_actor, earlier=earlier("y")),
    ]
    losses = []
    for one in batch:
        count, (memory,) = len(one.response), encoder.carried([one.chain])
        log_p, log_q = (
            actor.model(inputs_embeds=actor.embed(np.append(prompt, one.response), slots)[None])
            .logits[0, -count - 1 : -1]
            .log_softmax(-1)
            for prompt, slots in ((one.student, memory), (one.teacher, None))
        )
        weights = torch.tensor([1 + (1 + j / 64) ** -0.5 for j in range(count)])
        losses.append((log_p.exp() * (log_p - log_q)).sum(-1) @ weights / weights.sum())
    tokens = [len(one.response) for one in batch]
    pooled = sum(count * loss for count, loss in zip(tokens, losses, strict=True)) / sum(tokens)
    plain = torch.autograd.grad(pooled, list(network.parameters()))

    before, network.gradient_checkpointing = copy.deepcopy(actor.model.state_dict()), checkpointing
    if checkpointing:
        actor.model.gradient_checkpointing_enable({"use_reentrant": False})
    assert Objective(encoder).backward(batch) == pytest.approx(pooled.item(), rel=1e-3)
    ours, plain = (torch.cat([g.flatten() for g in part]) for part in ([w.grad for w in network.parameters()], plain))
    assert (ours - plain).norm() < 1e-2 * plain.norm()
    torch.testing.assert_close(Objective(encoder).losses(batch), torch.stack(losses).detach(), rtol=1e-3, atol=0)
    assert all(weight.grad is None for weight in actor.model.parameters())
    torch.testing.assert_close(actor.model.state_dict(), before, atol=0, rtol=0)


def test_an_actor_whose_logits_are_not_a_plain_product_is_refused():
    with torch.device("meta"), pytest.raises(UserError, match="final_logit_softcapping"):
        Actor(Gemma2ForCausalLM(Gemma2Config(num_hidden_layers=1)), Ranks("cpu"), 1)


def test_the_teachers_pass_serves_the_encoder_and_an_example_is_read_once(actor):
    history = np.arange(5, 45)
    told = ActorHistory(history, 4, np.array([5, 6, 7, 8, 50, 51]), 4)
    example = MemoryExample(
        "t", (told,), history, np.array([5, 6, 50, SLOT, 9]), np.array([60, 61, 62]), np.ones(3, bool)
    )
    encoder, lengths = dataclasses.replace(make_encoder(actor), cache_gb=1), []
    encoder.actor.layers[0].register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    first, second = (Objective(encoder).losses([example]) for _ in range(2))
    assert lengths.count(42) == 1 and 40 not in lengths and lengths.count(6) == 1

    apart = make_encoder(actor)
    apart.read._kept[apart.features_of(told)] = apart.read([apart.features_of(told)])[0]  # from a pass of their own
    torch.testing.assert_close([first, second], [Objective(apart).losses([example])] * 2, atol=1e-5, rtol=1e-4)
