import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import yaml

from shared.agent.compaction import Auto
from shared.agent.core import Core, Limits
from shared.agent.loop import run_rollout
from shared.agent.prompts import Prompts
from shared.agent.protocol import Fenced
from shared.files import cache_folder
from shared.ownership import entries_named, run_config
from shared.policy.base import Policy, Sampling
from shared.policy.tokens import TokenPolicy
from shared.run.outputs import outputs_of
from shared.tasks.shell import ShellTask
from shared.trajectory.cost import Pricing
from shared.trajectory.record import Observation, Output, Usage
from shared.workflow.building import build
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF
from shared.workflow.launch import launch

ROOT = Path(__file__).parents[1]
PROMPTS = Prompts(
    **yaml.safe_load((CONF / "prompts/default.yaml").read_text())
    | {"system": "Use bash.", "system_compact": "Or compact.", "summary_request": "Sum up."}
)
COMPACT = "```context\ncompact()\n```"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wheel_of(name, version):
    """Another project's wheel, to read from. It is not installed."""
    folder, pattern = cache_folder() / "test-wheels", f"{name.replace('-', '_')}-{version}-*.whl"
    if not list(folder.glob(pattern)):
        options = "--no-deps", "--python-version=3.12", "--only-binary=:all:"
        subprocess.run(command("pip", "download", *options, f"{name}=={version}", "-d", folder), check=True)
    return next(folder.glob(pattern))


def bash(command):
    return f"```bash\n{command}\n```"


class Scripted(Policy):
    """Says its turns in order and then repeats the last. A token is a character."""

    turns: list
    summary: str = "SUMMARY"
    answer: str = "no"
    requests: list = []  # noqa: RUF012

    def count(self, trajectory, context, prefill=""):
        return sum(len(message.text) for message in context)

    async def reply(self, request):
        self.requests.append(request)
        said = self.turns[min(len(request.trajectory.turns), len(self.turns) - 1)]
        said = {"turn": said, "summary": self.summary, "question": self.answer}[request.purpose]
        if isinstance(said, Exception):
            raise said
        output = said if isinstance(said, Output) else Output(text=said)
        usage = Usage(input_tokens=self.count(None, request.context), output_tokens=len(output.text))
        return output.model_copy(update={"usage": usage})


class ScriptedIds(TokenPolicy):
    """Says its outputs in order, as ids; text is tokenised and given a stop token."""

    outputs: list
    prompts: list = []  # noqa: RUF012

    async def generate(self, prompt, request):
        ids = self.outputs[len(self.prompts)]
        self.prompts.append(prompt)
        if isinstance(ids, str):
            renderer = self.model.renderer
            ids = [*renderer.tokenizer.encode(ids, add_special_tokens=False), renderer.end_of_turn]
        return ids, [-0.5] * len(ids)


def make_core(policy, compaction=None, reviewer=None, **limits):
    limits = Limits(**{"max_steps": 20, "context_window": 100_000, **limits})
    pricing = Pricing(input=1e3, cached=1e3, output=1e3)
    return Core(policy, compaction or Auto(), Fenced(), PROMPTS, pricing, limits, Sampling(), reviewer=reviewer)


def roll_out(policy, sandboxes, compaction=None, check="true", prompt="THE TASK", **limits):
    task = ShellTask(id="task", prompt=prompt, check=check)
    return asyncio.run(run_rollout(make_core(policy, compaction, **limits), task, sandboxes))


def observations(trajectory):
    return [event.text for event in trajectory.events if isinstance(event, Observation)]


def name_of(kind):
    return kind.__module__.removesuffix(".stage")


def typed(kind, *arguments):
    """A stage as these command-line arguments build it."""
    return build(compose(name_of(kind), list(map(str, arguments))), kind)[0]


def run_here(kind, folder, *arguments):
    """Run a stage in this process, which is quicker than `run`, and give its summary."""
    with writing_only_listed_names(folder):
        launch(*build(compose(name_of(kind), ["logger=none", f"run_dir={folder}", *map(str, arguments)]), kind), [])
    return summary_of(folder)


@contextmanager
def writing_only_listed_names(folder):
    """A name that a stage writes and does not list would not be protected in a folder of the user's."""
    before = set(folder.glob("[!.]*"))
    yield
    if config := run_config(folder):
        assert set(folder.glob("[!.]*")) - before <= set(entries_named(folder, outputs_of(config["stage"])))


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run(module, *arguments, status=0, env=None, timeout=900):
    """Run a stage as a user would."""
    env = {**os.environ, **(env or {})}
    run_dirs = [ROOT / word.removeprefix("run_dir=") for word in map(str, arguments) if word.startswith("run_dir=")]
    with writing_only_listed_names(run_dirs[-1]) if run_dirs else nullcontext():
        done = subprocess.run(
            command(module, *arguments), cwd=ROOT, env=env, capture_output=True, text=True, timeout=timeout
        )
    assert done.returncode == status, done.stdout + done.stderr
    if status == 2:
        assert "Traceback" not in done.stderr
    return done


def stop_after_a_checkpoint(folder, module, *arguments):
    """Terminate a training run that a script started in the background, and give the step that it will resume after."""
    marker = folder / "checkpoints/committed"
    background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with subprocess.Popen([*background, *command(module, *arguments)], cwd=ROOT) as process:
        while process.poll() is None and not marker.exists():
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 130
    return int(marker.read_text())


def await_step(process, folder, step):
    """Return once a training has logged this step. What it prints cannot tell, since that leaves out quick steps."""
    while lines(folder / "metrics.jsonl") < step:
        assert process.poll() is None, f"The run ended before step {step}."
        time.sleep(0.01)


def lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())
