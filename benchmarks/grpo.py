"""GRPO steps with 8 completions of each prompt, beside TRL's GRPOTrainer. With a GPU, also beside plain verl.

A prompt has about 128 tokens. The tiny model is the desk's size, with 1,000 words.
"""

import json
import random
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.sides import Ratio, answer, run, same, side
from shared.hardware import gpu_sizes_gb
from shared.policy.scratch import Scratch
from shared.tasks.base import Agent, Task, TaskSet
from shared.trajectory.record import Grade

GROUP, LR = 8, 1e-6
WORDS = tuple(f"w{number:03d} " for number in range(1000))
TEXTS = ["".join(random.Random(number).choices(WORDS, k=125)) for number in range(56)]
# SmolLM2 takes four tokens for each of those words, and 35 for the rest.
STORIES = [f"Write a long story about these robots: {text[: 5 * 23]}" for text in TEXTS]
TINY = Scratch(vocabulary=WORDS, width=96, layers=3, mlp=192)
LARGE = Scratch(vocabulary=WORDS, width=1024, layers=28, mlp=3072, heads=8, kv_heads=4)  # Qwen3-0.6B's layers


class GrpoCase(NamedTuple):
    length: int  # the most tokens of a completion
    trls_pass: int = 0  # rows in one of TRL's passes: the fastest for this work
    prompts: int = 8
    steps: int = 7
    start_up: int = 2  # steps that do not count
    stories: bool = False

    def settings(self, model: str | Path) -> list[str]:
        tasks = "~tasks", "+tasks._target_=benchmarks.grpo.WordTasks", f"+tasks.stories={self.stories}"
        train = f"train.steps={self.steps}", f"train.batch_size={self.prompts}", f"repeats={GROUP}", f"train.lr={LR}"
        sizes = f"sampling.max_tokens={self.length}", "agent.context_window=1024"
        return [f"model.path={model}", "compaction=none", *tasks, *train, *sizes]


CASES = {
    "short": GrpoCase(64, trls_pass=64, steps=22),
    "long": GrpoCase(384, trls_pass=16),
    "smollm2": GrpoCase(32, trls_pass=8, prompts=2, steps=3, start_up=1, stories=True),
}
ON_GPU = GrpoCase(384)


def reward(text: str) -> float:
    """About half of all texts earn it."""
    return float(zlib.crc32(text.encode()) % 2)


class Words(Task):
    has_shell = False

    async def attempt(self, agent: Agent, sandboxes: object) -> Grade:
        return Grade(reward=reward((await agent(None)).turns[0].text))


class WordTasks(TaskSet):
    stories: bool = False

    def all(self) -> Sequence[Task]:
        return [Words(id=str(number), prompt=text) for number, text in enumerate(STORIES if self.stories else TEXTS)]


def rl_rows(*settings: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        run(
            "rl",
            *settings,
            "validation.share=0",
            "train.save_every=1000",
            "logger=none",
            f"run_dir={folder}",
            PYTHONPATH=".",
        )
        return list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))


def ours(*settings: str) -> list[tuple[float, float]]:
    """The last step also saves the model, which the other side never does."""
    return [(row["trained_tokens"], row["seconds/step"] - row.get("seconds/save", 0)) for row in rl_rows(*settings)]


def theirs(model: str, name: str) -> list[tuple[float, float]]:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    case = CASES[name]
    tokens, seconds = [], []

    def rewards(completions: list[Any], completion_ids: list[list[int]], **unused: Any) -> list[float]:
        tokens.append(sum(map(len, completion_ids)))
        return [reward(messages[0]["content"]) for messages in completions]

    class Clock(TrainerCallback):
        def on_step_begin(self, *args: Any, **unused: Any) -> None:
            seconds.append(-time.perf_counter())

        def on_step_end(self, *args: Any, **unused: Any) -> None:
            seconds[-1] += time.perf_counter()

    texts = STORIES if case.stories else TEXTS
    data = Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in texts])
    sizes = {
        "per_device_train_batch_size": case.trls_pass,
        "gradient_accumulation_steps": case.prompts * GROUP // case.trls_pass,
        "num_generations": GROUP,
        "max_completion_length": case.length,
    }
    lean = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none", "save_strategy": "no"}
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(folder, max_steps=case.steps, learning_rate=LR, beta=0, **sizes, **lean)
        GRPOTrainer(model, rewards, config, data, callbacks=[Clock()]).train()
    return list(zip(tokens, seconds, strict=True))


def _ratio(what: str, case: GrpoCase, *sides: Sequence[tuple[float, float]], least: float | None) -> Ratio:
    totals = (map(sum, zip(*steps[case.start_up :], strict=True)) for steps in sides)
    (tokens, seconds), (its_tokens, its_seconds) = totals
    same("the tokens that they train on", abs(tokens / its_tokens - 1) < 0.05)
    what = f"{what}, completions of up to {case.length} tokens"
    return Ratio(what, "trained tokens/s", tokens / seconds, its_tokens / its_seconds, least)


def compare() -> Iterator[Ratio]:
    from tests.peers import install

    for name, case in CASES.items():
        model, title = (install.smollm2().path, "SmolLM2-135M") if case.stories else (TINY.build(), "a tiny model")
        steps = ours(*case.settings(model)), side(__name__, "theirs", model, name, python=install.trl())
        yield _ratio(f"a GRPO step / TRL's, {title}", case, *steps, least=1.5)
    if gpu_sizes_gb():
        model = LARGE.build()
        steps = ours(*ON_GPU.settings(model), "hardware=gpu"), side("benchmarks.plain_verl", "steps", model)
        yield _ratio("a GRPO step / plain verl's, on a GPU", ON_GPU, *steps, least=None)


if __name__ == "__main__":
    answer(theirs)
