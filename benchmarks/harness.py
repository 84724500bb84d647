"""16 rollouts of 50 steps of `seq 1 400` in bubblewrap, against a scripted endpoint, beside mini-swe-agent."""

import asyncio
import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.sides import Ratio, answer, run, same, side

ROLLOUTS, STEPS = 16, 50
_LAST_LINES = rb"399\n400"  # as JSON holds them


async def _steps_per_second(harness: Callable[[str], object]) -> float:
    """From the first request to the last. The endpoint does not parse them, so that it costs both sides little."""
    times, results = [], []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while head := await _head(reader):
            if head.startswith(b"GET"):  # for the list of models
                writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                continue
            body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            times.append(time.perf_counter())
            results.append(body.count(_LAST_LINES))
            call = {"id": f"c{len(times)}", "type": "function"}
            call["function"] = {"name": "bash", "arguments": '{"command": "seq 1 400"}'}
            message = {"role": "assistant", "content": "Again.", "tool_calls": [call]}
            reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "m"}
            reply["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
            reply["usage"] = {
                "prompt_tokens": len(body) // 4,
                "completion_tokens": 9,
                "total_tokens": len(body) // 4 + 9,
            }
            data = json.dumps(reply).encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
            )
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        await asyncio.to_thread(harness, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
    same("the results that they sent", sorted(results) == sorted([*range(STEPS)] * ROLLOUTS))
    return len(times) / (times[-1] - times[0])


async def _head(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):
        return b""


def ours(url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [{"id": number, "prompt": "Count.", "check": "true"} for number in range(ROLLOUTS)]
        Path(folder, "tasks.json").write_text(json.dumps(rows))
        settings = "tasks=shell", f"tasks.path={folder}/tasks.json", f"run_dir={folder}/run", "logger=none"
        settings += "policy=endpoint", f"policy.base_url={url}", "policy.model=m", "protocol=native", "compaction=none"
        run("evaluate", *settings, f"agent.max_steps={STEPS}", f"concurrency={ROLLOUTS}")


def theirs(url: str) -> None:
    """A thread for each rollout, as its own batch runner has. It saves a trajectory once, as ours does."""
    import yaml
    from minisweagent import package_dir
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.extra.bubblewrap import BubblewrapEnvironment
    from minisweagent.models.litellm_model import LitellmModel

    config = yaml.safe_load((package_dir / "config/mini.yaml").read_text())
    templates = {name: config["agent"][name] for name in ("system_template", "instance_template")}

    def roll_out(number: int) -> None:
        options = {"model_kwargs": {"api_base": url, "api_key": "none"}, "cost_tracking": "ignore_errors"}
        sandbox = BubblewrapEnvironment()
        agent = DefaultAgent(LitellmModel(model_name="openai/m", **options), sandbox, **templates, step_limit=STEPS)
        agent.run("Count.")
        agent.save(Path(folder, f"{number}.json"))
        sandbox.cleanup()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(ROLLOUTS) as threads:
        list(threads.map(roll_out, range(ROLLOUTS)))


def compare() -> Iterator[Ratio]:
    from tests.peers import install

    python = install.mini_swe_agent().with_name("python")
    with tempfile.TemporaryDirectory() as home:
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_GLOBAL_CONFIG_DIR": home}
        harnesses = ours, lambda url: side(__name__, "theirs", url, python=python, **env)
        rates = [asyncio.run(_steps_per_second(harness)) for harness in harnesses]
    yield Ratio("agent harness / mini-swe-agent", "steps/s", *rates, least=3)


if __name__ == "__main__":
    answer(theirs)
