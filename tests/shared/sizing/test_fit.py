"""What is refused, warned of and shown, on machines that a stand-in nvidia-smi describes."""

import json
import os
import re
import shutil
from collections import namedtuple

import pytest

from rl.stage import Rl
from sft.stage import Sft
from shared.errors import UserError
from shared.hardware import Hardware
from shared.sizing.dimensions import shipped_configs
from shared.sizing.estimate import GIB, MemoryKind
from shared.sizing.machine import host_memory
from shared.workflow.building import build, kind_of
from shared.workflow.composing import compose
from shared.workflow.fit import check_fit, plan_lines
from shared.workflow.overview import estimates, print_plan, problems
from shared.workflow.runner import RunRequest, plan
from tests.helpers import run, typed

pytestmark = pytest.mark.slow

CODER = "Qwen/Qwen3-Coder-30B-A3B-Instruct"
TIB = 1024 * GIB


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Describe this one: its GPUs' MiB, its driver, and its host memory and free disk in bytes."""

    def describe(gpus=(81_559,) * 8, driver="580.65.06", host=2 * TIB, disk=20 * TIB):
        folder = tmp_path / f"bin-{len(list(tmp_path.glob('bin-*')))}"
        folder.mkdir()
        sizes, drivers = ("".join(f"{each}\\n" for each in field) for field in (gpus, [driver] * len(gpus)))
        script = f'case "$1" in *driver_version) printf "{drivers}";; *) printf "{sizes}";; esac'
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        monkeypatch.setattr("shared.sizing.machine.host_memory", lambda: host)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(disk))

    return describe


@pytest.fixture
def large(tmp_path):
    """A folder with the 30B's config and no weights: nothing here may get as far as loading them."""
    (tmp_path / "large").mkdir()
    (tmp_path / "large/config.json").write_text(json.dumps(shipped_configs()[CODER]))
    return f"model.path={tmp_path}/large"


def stage_of(name, *arguments):
    return build(compose(name, [*arguments, "dry_run=true"]), kind_of(name))[0]


def test_a_step_that_cannot_fit_is_refused_and_each_setting_that_it_names_helps(machine, large):
    machine(gpus=(81_559,) * 4)
    four = large, "hardware=node", "hardware.devices_per_node=4", "hardware.host_optimizer=false"
    with pytest.raises(UserError, match="114 GiB or more of each of 4 GPUs") as refusal:  # 30.5B x 16 bytes / 4
        check_fit(stage_of("sft", *four))
    advice = re.search(r"What would help: (.*)\.\n", str(refusal.value))[1]
    settings = [setting for setting in advice.split("; ") if "=" in setting]
    assert settings == ["hardware.host_optimizer=true", "lora.rank=32"]
    for setting in settings:
        check_fit(stage_of("sft", *four, setting))


def test_a_tight_step_warns_and_the_user_can_override_either(machine, large, caplog):
    machine()
    tight = large, "hardware=node", "hardware.host_optimizer=false"
    check_fit(stage_of("rl", *tight))
    assert "up to 80 GiB of each of 8 GPUs" in caplog.text and "hardware.host_optimizer=true" in caplog.text
    caplog.clear()
    check_fit(stage_of("rl", *tight, "hardware.devices_per_node=4", "estimates=warn"))
    assert "or more of each of 4 GPUs" in caplog.text
    caplog.clear()
    check_fit(stage_of("rl", *tight, "hardware.devices_per_node=4", "estimates=ignore"))
    check_fit(stage_of("rl", large, "hardware=node"))
    assert not caplog.text


@pytest.mark.parametrize(
    ("short", "arguments", "said"),
    [
        ({"host": 512 * GIB}, (), "of host memory, where there is room for 512 GiB"),
        ({"host": 900 * GIB}, ("algorithm=compactionrl",), "of host memory"),
        ({"disk": 800 * GIB}, (), "checkpoints take 910 GiB or more"),  # two of 30.5B x 16 bytes
        ({"disk": 1200 * GIB}, ("algorithm=compactionrl",), "checkpoints take 1.6 TiB or more"),
        ({}, ("hardware.tensor_parallel=1",), "sampling takes 60 GiB or more of one GPU, where there is room for 48"),
        ({}, ("hardware.host_optimizer=false", "hardware.offload=false"), "waiting beside vLLM"),
    ],
)
def test_host_memory_disk_and_vllms_share_are_checked_too(machine, large, short, arguments, said):
    machine(**short)
    with pytest.raises(UserError, match=said):
        check_fit(stage_of("rl", large, "hardware=node", *arguments))


def test_a_resumed_run_has_the_room_that_its_checkpoint_takes(machine, large, tmp_path):
    machine(disk=500 * GIB)
    stage = stage_of("sft", large, "hardware=node", f"run_dir={tmp_path}/run")
    with pytest.raises(UserError, match="checkpoints take"):
        check_fit(stage)
    (tmp_path / "run/checkpoints/global_step_1").mkdir(parents=True)
    with (tmp_path / "run/checkpoints/global_step_1/shard").open("w") as sparse:
        sparse.truncate(455 * GIB)
    check_fit(stage)


def test_sampling_needs_the_weights_and_one_full_window(machine, large):
    machine(gpus=(81_559,))
    with pytest.raises(UserError, match=r"81 GiB or more of one GPU.*a smaller agent\.context_window"):
        check_fit(stage_of("evaluate", large, "policy=vllm"))
    check_fit(stage_of("evaluate", large, "policy=vllm", "agent.context_window=32768"))
    check_fit(stage_of("evaluate", large, "policy=vllm", "policy.base_url=http://127.0.0.1:9/v1"))


def test_the_command_refuses_before_it_writes_anything(large, tmp_path):
    """Neither a laptop's memory nor a cluster node's holds 16 bytes for each of 3,000B parameters."""
    config = shipped_configs()[CODER] | {"num_hidden_layers": 4800}
    (tmp_path / "large/config.json").write_text(json.dumps(config))
    said = run("sft", large, "data.path=absent", f"run_dir={tmp_path}/run", status=2).stderr
    assert "of host memory" in said and "estimates=warn" in said and not (tmp_path / "run").exists()


def test_a_dry_run_judges_a_step_by_its_own_hardware_where_this_machine_lacks_it(machine):
    machine(gpus=(), host=16 * GIB)
    lines = list(plan_lines(stage_of("rl", "+experiment=autocompact_qwen30b", "hardware.host_optimizer=false")))
    (verdict,) = (line for line in lines if not line.startswith("Estimate for"))
    assert verdict.startswith("Tight") and "where there is room for 80 GiB" in verdict


def test_an_old_driver_is_named(machine):
    hardware = Hardware(device="cuda")
    machine(driver="550.54.15")
    with pytest.raises(UserError, match="needs NVIDIA's driver 580 or later, and this machine has 550"):
        hardware.check(None)
    with pytest.raises(UserError, match="driver 580"):
        stage_of("evaluate", "policy=vllm").check_hardware()
    machine(driver="580.65.06")
    hardware.check(None)


def test_a_hybrid_on_gpus_warns_without_its_kernels(machine, caplog, monkeypatch):
    machine()
    monkeypatch.setattr("shared.stage.training.find_spec", lambda name: None)
    stage_of("memory", "model=qwen3_8b", "hardware=gpu").check_hardware()
    assert not caplog.text
    stage_of("memory", "model=qwen38_27b", "hardware=gpu").check_hardware()
    assert "flash-linear-attention" in caplog.text


def test_a_container_or_a_job_has_only_its_limit(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "v2").write_text("0::/job/step\n")
    assert host_memory(tmp_path, tmp_path / "v2") == 1000
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.limit_in_bytes").write_text("2000\n")
    (tmp_path / "v1").write_text("5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n")
    assert host_memory(tmp_path, tmp_path / "v1") == 2000


@pytest.fixture
def chain(tmp_path, large):
    """Plans three trainings of the 30B, each from the model of the one before."""
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/chain.yaml").write_text(f"""
description: Three.
overrides: [hardware=node, data.path={tmp_path}]
steps:
  one: {{stage: sft, overrides: [{large}]}}
  two: {{stage: sft, inputs: {{model.path: chain/one/model}}}}
  three: {{stage: sft, inputs: {{model.path: chain/two/model}}}}""")
    return lambda *overrides: plan(RunRequest(["chain"], [f"runs_dir={tmp_path}/runs", *overrides], tmp_path))


def test_the_runner_adds_up_the_disk_and_dropping_checkpoints_helps(machine, chain):
    machine(disk=1.5 * TIB)  # room for any one run, and for three that leave only their models
    refusal, _ = problems(chain())
    assert "checkpoints take 1.8 TiB or more" in refusal and "keep_checkpoints=false" in refusal
    assert not problems(chain("keep_checkpoints=false"))
    assert not problems(chain("estimates=warn"))


def test_a_later_step_has_the_size_of_the_model_that_the_first_was_given(machine, tiny_model, tmp_path):
    machine()
    tiny = f"runs_dir={tmp_path}", "model=qwen3_coder_30b", f"model.path={tiny_model.folder}", "hardware=cpu"
    found = estimates(plan(RunRequest(["custom"], tiny)))
    assert 0 < found["custom/rl"].disk.peak == found["custom/sft"].disk.peak < 1e6


def test_a_dry_run_starts_with_the_steps_their_totals_and_what_is_missing(machine, tmp_path, capsys):
    machine(gpus=(81_559,) * 2)
    overrides = f"runs_dir={tmp_path}", "policy.program=no-vllm", "judge.base_url=???"
    print_plan(plan(RunRequest(["autocompact_qwen30b", "autocompact_16k_qwen30b"], overrides)))
    screen = " ".join(capsys.readouterr().out.partition("autocompact_qwen30b/collect")[0].split())
    assert "Steps: 6" in screen and "autocompact_qwen30b collect, sft, rl, evaluate x2" in screen
    assert "8 NVIDIA GPUs of 80 GB or more, to train in 2 steps" in screen and "to sample in 4 steps" in screen
    assert "up to 1.6 TiB of checkpoints" in screen and "57 GiB of models from the hub" in screen
    assert f"images: {400 + 2438 + 500 + 382:,} " in screen  # SWE-bench's are counted once
    missing = screen.partition("Missing here:")[2]
    assert "no-vllm" in missing and "judge.base_url" in missing and "GPUs: for 2 steps" in missing


def test_a_dry_run_names_the_downloads_whose_size_it_does_not_know(machine, tmp_path, capsys):
    machine()
    print_plan(plan(RunRequest(["released_browsecomp_qwen27b"], (f"runs_dir={tmp_path}",))))
    screen = " ".join(capsys.readouterr().out.split())
    assert "of models from the hub; not counted: mocoV3/Qwen3.8-27B-REMORY-1.9B images:" in screen


def test_lora_and_asynchrony_change_what_a_gpu_holds(large):
    def state(*arguments):
        stage = typed(Rl, large, "tasks=smoke", "hardware=nodes", *arguments)
        return stage.estimate(stage.model.dimensions(), []).demands[0].least

    assert state() == pytest.approx(30.53e9 * 16 / 16, rel=0.001)  # half of the 32 GPUs only generate
    assert state("asynchrony.max_staleness=0") == pytest.approx(state() / 2)
    assert state("lora.rank=8") == pytest.approx(state() / 4, rel=0.01)
    assert state("algorithm=compactionrl") == pytest.approx(state() * 28 / 16)  # one set of gradients at a time
    assert state("algorithm=compactionrl", "hardware.offload=true") == state()


def test_on_a_cpu_everything_is_in_host_memory(tiny_model):
    stage = typed(Sft, f"model.path={tiny_model.folder}", "data.path=any")
    estimate = stage.estimate(stage.model.dimensions(), [])
    assert estimate.peak(MemoryKind.GPU) == 0
    assert estimate.demands[0].least == pytest.approx(16 * tiny_model.weights().num_parameters(), rel=0.02)
