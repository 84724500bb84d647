import dataclasses
import math
from fractions import Fraction

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.dynamic_sampling import DynamicSampling
from rl.mastery import length_rewards
from rl.metrics import rollout_metrics
from rl.stage import Rl
from shared.errors import UserError
from shared.run.results import Result
from shared.trajectory.cost import Pricing
from tests.helpers import COMPACT, Scripted, bash, roll_out, typed

LENGTHS = st.lists(st.integers(0, 40_000), min_size=1, max_size=16)


def result(reward, length=10, status="finished"):
    blank = dict.fromkeys((field.name for field in dataclasses.fields(Result)), 0)
    given = {"status": status, "reward": reward, "output_tokens": length, "cut_off": status == "output_limit"}
    return Result(**blank | given)


def configured(*arguments):
    return typed(Rl, "+experiment=smoke", *arguments).length_reward


@given(LENGTHS)
def test_the_penalty_is_the_papers_line_and_never_favours_the_longer(lengths):
    rewards = length_rewards([True] * len(lengths), lengths)
    start = numpy.median(lengths)
    line = numpy.interp(lengths, [start, max(lengths)], [0, -1]) if max(lengths) > start else [0] * len(lengths)
    assert rewards == pytest.approx(list(line)) and all(-1 <= reward <= 0 for reward in rewards)
    ranked = [reward for _, reward in sorted(zip(lengths, rewards, strict=True))]
    assert ranked == sorted(ranked, reverse=True)


@given(LENGTHS, st.data())
def test_one_wrong_rollout_shuts_the_gate_for_all(lengths, data):
    wrong = data.draw(st.sets(st.sampled_from(range(len(lengths))), min_size=1))
    assert length_rewards([i not in wrong for i in range(len(lengths))], lengths) == [0] * len(lengths)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40_000)), max_size=16))
def test_a_gate_that_is_always_open_treats_the_right_rollouts_as_a_mastered_group(rollouts):
    correct, lengths = [right for right, _ in rollouts], [length for _, length in rollouts]
    of_right = [length for right, length in rollouts if right]
    expected = iter(length_rewards([True] * len(of_right), of_right))
    assert length_rewards(correct, lengths, always_open=True) == [next(expected) if right else 0 for right in correct]


@given(st.integers(0, 40_000), st.integers(0, 16))
def test_equal_lengths_are_finite_and_unpunished(length, count):
    rewards = length_rewards([True] * count, [length] * count)
    assert rewards == [0] * count and all(map(math.isfinite, rewards))


def test_the_even_median_the_minimum_spread_and_other_containers():
    assert length_rewards(numpy.ones(4, bool), numpy.array([10, 20, 30, 45])) == [0, 0, -Fraction(1, 4), -1]
    nearly_equal = [1000] * 7 + [1001]
    assert length_rewards([True] * 8, nearly_equal)[-1] == -1
    assert length_rewards([True] * 8, nearly_equal, min_spread=1)[-1] == 0
    with pytest.raises(ValueError, match="2 verdicts and 1 lengths"):
        length_rewards([True, True], [1])


def test_a_lost_rollout_keeps_the_gate_shut_unless_it_is_always_open():
    group = [result(1, 10), result(1, 20), result(1, 40)]
    gate = configured("length_reward=mastery")
    assert gate.rewards(group) == [1, 1, 0]
    assert gate.rewards([*group, result(None, 5, "infrastructure_error")]) == [1, 1, 1, None]
    control = configured("length_reward=mastery", "length_reward.always_open=true")
    assert control.rewards([*group, result(None, 5, "infrastructure_error"), result(0, 90)]) == [1, 1, 0, None, 0]


def test_an_agents_length_is_all_its_outputs_and_it_counts_once(sandboxes):
    scripts = [["Done."], [bash("true"), "Done."], [COMPACT, bash("true"), COMPACT, "Done."]]
    runs = [roll_out(Scripted(turns=turns, summary="S" * 100), sandboxes) for turns in scripts]
    group = [Result.of(run, Pricing(input=0, cached=0, output=0)) for run in runs]
    assert group[2].output_tokens == sum(map(len, scripts[2])) + 200
    assert configured("length_reward=mastery").rewards(group) == [1, 1, 0]


def test_dapo_punishes_right_and_wrong_alike_within_its_buffer():
    group = [result(1, 20), result(0, 50), result(1, 80), result(0, 100)]
    lite, heavy = (configured(f"length_reward=dapo_{kind}", "sampling.max_tokens=100") for kind in ("lite", "heavy"))
    assert lite.rewards(group) == pytest.approx([1, 0, 1 - 5 / 25, -1])
    assert heavy.rewards(group) == pytest.approx([1, -25 / 75, 1 - 55 / 75, -1])


@pytest.mark.parametrize(("kind", "factor", "tokens"), [("lite", 1, 10_000), ("heavy", 0.5, 101), ("lite", 2, 150)])
def test_dapos_penalty_stops_at_its_factor(kind, factor, tokens):
    dapo = configured(f"length_reward=dapo_{kind}", "length_reward.cap=100", f"length_reward.factor={factor}")
    assert dapo.rewards([result(1, tokens), result(0, tokens)]) == [1 - factor, -factor]


def test_truncation_stops_an_agent_at_the_cap_and_pays_it_nothing(sandboxes):
    truncation, policy = configured("length_reward=truncation", "length_reward.cap=40"), Scripted(turns=[bash("true")])
    run = roll_out(policy, sandboxes, max_output_tokens=truncation.token_cap)
    assert [request.sampling.max_tokens for request in policy.requests] == [40, 24, 8]
    cut = Result.of(run, Pricing(input=0, cached=0, output=0))
    assert cut.passed and cut.cut_off and truncation.rewards([cut, result(1)]) == [0, 1]


GROUPS = {"M": [1, 1], "x": [1, 0], "0": [0, 0], "L": [1, None]}  # mastered, mixed, all wrong, one lost


@pytest.mark.parametrize(
    ("kinds", "penalised", "chosen", "enough"),
    [
        ("MMMMx0xx", True, [0, 1, 4, 6], True),
        ("MMMMx0xx", False, [0, 4, 6, 7], False),
        ("0LxxMxxx", False, [2, 3, 5, 6], True),
        ("0LMMMMx0", True, [2, 3, 4, 6], False),
        ("0L00", True, [0, 1, 2, 3], False),
    ],
)
def test_a_batch_is_the_mix_or_the_nearest_to_it(kinds, penalised, chosen, enough):
    groups = [[result(reward) for reward in GROUPS[kind]] for kind in kinds]
    assert DynamicSampling(mastered_share=0.5, max_refills=1).choose(groups, 4, penalised) == (chosen, enough)


def test_the_signs_of_collapse():
    groups = [
        [result(1, 10), result(1, 20), result(1, 60)],
        [result(0, 2), result(0, 100, "output_limit"), result(1, 2)],
        [result(1, 8), result(1, 20), result(None, 1, "infrastructure_error")],
    ]
    expected = {"gate_open": 1 / 3, "pass_rate": 6 / 8, "length_right": 20, "length_wrong": 51, "length_spread": 40}
    expected |= {"cut_off": 1 / 8, "short_wrong": 1 / 8}
    assert {name: rollout_metrics(groups, 5)[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["curriculum=mastery", "length_reward=mastery"], "curriculum.steps.PHASE in its place"),
        (["curriculum=mastery", "train.steps=null"], "needs a length_reward"),
        (["algorithm=compactionrl", "length_reward=mastery"], "need algorithm=grpo"),
        (["length_reward=truncation"], "Set length_reward.cap"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        configured(*arguments)
