import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from rl.length_reward import Truncation
from shared.agent.loop import run_rollout
from shared.run.results import Result
from shared.tasks.checkers import workers
from shared.tasks.math import MathTask, MathTasks, is_equivalent
from shared.trajectory.cost import Pricing
from shared.trajectory.record import Output
from tests.helpers import Scripted, bash, make_core, write_lines


@pytest.mark.parametrize(
    ("answer", "turn", "status", "reward"),
    [
        (72, r"So \boxed{72}.", "finished", 1),
        (0, r"\boxed{0}", "finished", 1),
        (1e-7, r"\boxed{10^{-7}}", "finished", 1),
        ("36 + 36\n#### 1,072", bash("echo") + r"\boxed{1072}", "finished", 1),
        ("72", r"\boxed{73}", "finished", 0),
        ("72", Output(text="", reasoning=r"\boxed{72}", cut_off=True), "output_limit", 0),
        ("72", Output(text="First, 36 + 36 = 72", cut_off=True), "output_limit", 0),
    ],
)
def test_a_question_is_one_turn_with_no_sandbox(tmp_path, answer, turn, status, reward):
    path = write_lines(tmp_path / "t.jsonl", [{"q": "How many?", "answer": answer}])
    (task,) = MathTasks(path=path, problem_field="q").load()
    policy = Scripted(turns=[turn])
    trajectory = asyncio.run(run_rollout(make_core(policy), task, sandboxes=None))
    assert (trajectory.ending.status, trajectory.reward) == (status, reward)
    assert [[message.text for message in request.context] for request in policy.requests] == [["How many?"]]


def graded(reference, reply):
    task = MathTask(id="t", prompt="?", answer=reference)
    return asyncio.run(run_rollout(make_core(Scripted(turns=[reply])), task, sandboxes=None)).grade


def reward(reference, reply):
    return graded(reference, reply).reward


def test_a_failure_gives_the_wanted_answer_beside_the_given_one():
    assert graded("72", r"\boxed{73}").detail == "The answer is wrong: it answered 73, and 72 was wanted."
    assert graded("72", "I cannot say.").detail == "It gave no answer: 72 was wanted."


@pytest.mark.parametrize(
    ("reference", "reply", "right"),
    [
        ("35", r"So \boxed{35\%} of them remain.", 1),
        ("12", r"She saves $12$ coins, or $\boxed{30\%}$", 0),
        ("0.35", r"\boxed{35\%}", 1),
        (r"12.5\%", r"\boxed{12.5}", 1),
        (r"12.5\%", r"\boxed{\frac18}", 1),
        (r"\frac13", r"\boxed{33\frac{1}{3}\%}", 1),
        ("0.35", r"\boxed{p = 35 \text{ percent}}", 1),
        (r"\frac23", r"\boxed{66.66667\%}", 1),
        ("1250", r"It rose by 1,250%.", 1),
        (r"35\%", r"\boxed{3500\%}", 0),
        (r"35\%", r"\boxed{0.35\%}", 0),
        ("0.5", r"\boxed{0.5\%}", 0),
    ],
)
def test_a_percentage_is_its_number_or_its_share(reference, reply, right):
    assert reward(reference, reply) == right


@pytest.mark.parametrize("answer", [r"\lfloor \infty \rfloor", r"\begin{pmatrix} \frac{1}{0.0} \\ 0 \end{pmatrix}"])
def test_an_answer_with_no_size_is_graded(answer):
    assert reward(answer, rf"\boxed{{{answer.replace(' ', '  ')}}}") == 1


@pytest.mark.parametrize(
    "reply", [r"\framebox{82}", r"\boxed{\textbf{(082)}}", "\\boxed{82\N{DEGREE SIGN}}", r"\boxed{82~\text{m}.}"]
)
def test_a_number_may_be_dressed(reply):
    assert [reward(reference, reply) for reference in ("82", "83")] == [1, 0]


@pytest.mark.parametrize(
    ("reference", "same", "other"),
    [("1080", "x = 1,080", "x = 1, 80"), ("52_8", "52_{8}", "52_9"), ("52_8", "52", "53")],
)
def test_thousands_and_bases_are_read(reference, same, other):
    assert [reward(reference, rf"\boxed{{{answer}}}") for answer in (same, other)] == [1, 0]


@pytest.mark.parametrize("box", [r"\frac{1}{", "?!", r"\text{none of $12$}", r"\unknown{12}{} @"])
def test_no_other_number_stands_in_for_a_box_that_cannot_be_read(box):
    assert reward("12", rf"There are $12$ coins, so the answer is 12 less \boxed{{{box}}}") == 0


@pytest.mark.parametrize(
    ("reference", "text"),
    [
        ("9", r"I must put it in \boxed{} later. 7 fails, so take 9"),
        ("50", r"First \boxed{50}. No, that misses a row: it is \boxed{5"),
        ("50", r"It is \boxed{50}. Let me check that"),
        ("1", "Answer: 1"),
    ],
)
def test_a_cut_off_reply_earns_nothing(reference, text):
    assert reward(reference, Output(text=text, cut_off=True)) == 0


@pytest.mark.parametrize(
    ("reference", "same", "other"),
    [
        (r"\frac{1}{3^{40}}", "3^{-40}", r"\frac{1}{3^{41}}"),
        (r"\frac{1}{2004!}", r"\frac{2005}{2005!}", r"\frac{1}{2006!}"),
        (".0000672", r"6.72 \times 10^{-5}", "0.0000671"),
        ("0.0000001", r"\frac{1}{10^7}", "0"),
        ("1 - 2^{-100}", r"\frac{2^{100} - 1}{2^{100}}", "1 - 2^{-101}"),
        (r"(1, \frac{\pi}{10^{30}})", r"(1, 10^{-30}\pi)", r"(1, \frac{\pi}{10^{31}})"),
        (r"\frac{x}{3^{40}}", "3^{-40} x", r"\frac{x}{3^{41}}"),
        ("x = 0.00000002", r"x = 2 \cdot 10^{-8}", "x = 0.00000003"),
        (r"\frac{1}{3000000}", "0.0000003333", "0.0000004"),
        ("2^{1000} + 1", "1 + 4^{500}", "2^{1000} + 2"),
    ],
)
def test_tiny_values_and_tiny_differences_are_told_apart(reference, same, other):
    assert [reward(reference, rf"\boxed{{{answer}}}") for answer in (same, other)] == [1, 0]


@pytest.mark.parametrize(
    ("reference", "reply", "right"),
    [
        ("6", r"That makes \boxed{12}. But order does not matter, so the final answer is \boxed{6}", 1),
        ("12", r"That makes \boxed{12}. But order does not matter, so the final answer is \boxed{6}", 0),
        ("6", r"\boxed{12}, or rather \boxed{6}", 1),
        ("6", r"\boxed{12}. Wait, that counts each twice. The answer is 6.", 1),
        ("1,-2", r"$x = \boxed{-2}$ or $x = \boxed{1}$", 1),
        (r"\frac12", r"\boxed{\frac{1}{2}} or \boxed{0.5}", 1),
    ],
)
def test_a_corrected_answer_counts_and_so_does_a_list(reference, reply, right):
    assert reward(reference, reply) == right


@pytest.mark.parametrize(
    "hedge",
    [
        r"\boxed{6} or \boxed{12}",
        r"It is \boxed{6}. Or it could be \boxed{12}.",
        r"\boxed{6 \text{ cm}} or \boxed{12 \text{ cm}}",
        r"\boxed{6 \text{ cm or } 12 \text{ cm}}",
        r"\boxed{6 \text{ or maybe 12}}",
        "The answer is 6 or 12.",
    ],
)
def test_a_hedge_earns_nothing(hedge):
    assert [reward(reference, hedge) for reference in ("6", "12")] == [0, 0]


@pytest.mark.parametrize(
    ("written", "same", "other"),
    [
        ("1e-07", "0.0000001", "e - 7"),
        ("1E-07", "10^{-7}", "10^{-8}"),
        ("2.5e+20", r"25 \cdot 10^{19}", "2.5e + 20"),
        ("6e23", r"6 \times 10^{23}", "138e"),
        ("5e-3", "0.005", "0.05"),
        ("2e-1", "-1 + 2e", "2e + 1"),
        (r"1\,000", "1000", "0"),
    ],
)
def test_a_number_in_scientific_notation_is_that_number(tmp_path, written, same, other):
    (tmp_path / "t.csv").write_text(f'problem,answer\nHow much?,"{written}"\n')
    (task,) = MathTasks(path=tmp_path / "t.csv").load()
    assert [reward(task.answer, rf"\boxed{{{answer}}}") for answer in (same, other)] == [1, 0]
    assert reward(same, rf"\boxed{{{written}}}") == 1


def test_the_truncation_baseline_pays_a_cut_off_answer_nothing_and_does_not_fine_it():
    task = MathTask(id="t", prompt="?", answer="7")
    turns = [Output(text=r"\boxed{7}", cut_off=cut_off) for cut_off in (True, False)]
    runs = [asyncio.run(run_rollout(make_core(Scripted(turns=[turn])), task, None)) for turn in turns]
    group = [Result.of(run, Pricing(input=0, cached=0, output=0)) for run in runs]
    assert Truncation(cap=16).rewards(group) == [0, 1] and [result.passed for result in group] == [False, True]


def test_it_works_off_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, is_equivalent("1/2", ("0.5",), 10)).result() is True


def test_checks_that_hang_do_not_starve_the_rest():
    async def go():
        hanging = [is_equivalent("1", ("9^{9^{9^{9}}}",), 0.5) for _ in range(2)]
        return await asyncio.gather(*hanging, *(is_equivalent(str(n), (f"{n}.0",), 10) for n in range(50)))

    assert asyncio.run(go()) == [None] * 2 + [True] * 50


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("name", "problem", "answer", "count"),
    [
        ("gsm8k_train_500", "question", "answer", 500),
        ("gsm8k_test_300", "question", "answer", 300),
        ("aime24", "problem", "expected_answer", 30),
        ("aime25", "problem", "expected_answer", 30),
        ("math500", "problem", "answer", 500),
    ],
)
@pytest.mark.slow
def test_each_public_answer_is_right_and_one_more_is_wrong(public_data, name, problem, answer, count):
    tasks = MathTasks(path=public_data / f"math/{name}.jsonl", problem_field=problem, answer_field=answer).load()
    whole = [task for task in tasks if re.fullmatch(r"-?\d+(,\d{3})*", task.answer)]

    async def passed(chosen, say):
        cores = [make_core(Scripted(turns=[rf"So it is $\boxed{{{say(task.answer)}}}$."])) for task in chosen]
        runs = await asyncio.gather(*map(run_rollout, cores, chosen, [None] * len(chosen)))
        return [run.reward for run in runs]

    assert asyncio.run(passed(tasks, str)) == [1] * count and len(whole) > count / 2
    assert asyncio.run(passed(whole, lambda right: int(right.replace(",", "")) + 1)) == [0] * len(whole)


def test_two_whole_numbers_get_the_verdict_that_math_verify_would_give():
    numbers = "0", "1", "7", "70", "100", "700", "999999998", "999999999"

    async def verdicts(reference, answer):
        theirs = await workers.ask(sys.executable, "equivalence.py", reference, (answer,), 10)
        return await is_equivalent(reference, (answer,), 10), theirs

    for reference, answer in product(numbers, numbers):
        assert asyncio.run(verdicts(reference, answer)) == (reference == answer,) * 2
