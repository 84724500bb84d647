"""Gives the manual's commands a dry run.

Most of a dry run's time goes to imports. So `python -m tests.dry_runs FOLDER` imports the stages once, and forks for
each of the commands on its standard input.
"""

import json
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from shared.workflow.experiment import CONF

ROOT = Path(__file__).parents[1]
_IMPORTED_ONCE = ("shared.workflow.cli", "collect.stage", "sft.stage", "rl.stage", "memory.stage", "evaluate.stage")


def failures(commands, folder):
    """What went wrong in each dry run that failed. Commands other than make's run in `folder`."""
    found = []
    of_python = []
    for words in commands:
        if words[0] == "make":
            command = _dry_make(words, folder / "runs")
            if _is_part_of_another(words, commands):
                command.append("-n")
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            if done.returncode:
                found.append(f"{done.stderr}Failed: {shlex.join(words)}")
        elif words[:2] == ("python", "-m"):
            of_python.append(_dry_module(words[2], words[3:]))
        else:
            assert words[0] == "python" and (folder / words[1]).exists(), words  # a page's own script has no dry run
    forking = [sys.executable, "-m", "tests.dry_runs", str(folder)]
    done = subprocess.run(forking, input=json.dumps(of_python), cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        found.append(done.stderr)
    return found


def _is_part_of_another(words, commands):
    """`make reproduce` plans every step of `make reproduce-PAPER`, if both have the same variables."""
    return words[1].startswith("reproduce-") and ("make", "reproduce", *words[2:]) in commands


def _dry_make(words, runs):
    target = words[1]
    if words[1:] in (("run",), ("rehearse",), ("trial",)):  # the target's name, in a sentence
        words = (*words, "EXPERIMENT=smoke")
    command = ["make", "-o", "install", *words[1:], "DRY_RUN=1", f"RUNS={runs}", f"VENV={sys.prefix}"]
    if not re.fullmatch(r"run|rehearse|trial|demo|reproduce[\w-]*", target):
        command.append("-n")  # it has no dry run of its own
    return command


def _dry_module(module, arguments):
    has_dry_run = (CONF / f"{module}.yaml").exists() or module in ("palimpsest", "shared.workflow")
    if "--help" in arguments or not arguments or not has_dry_run:
        return [module, *arguments, "--help"]
    if module == "palimpsest":  # it hands its arguments on as they are
        return [module, *arguments, "dry_run=true"]
    flags = [word for word in arguments if word.startswith("--")]
    overrides = [word for word in arguments if word not in flags]
    return [module, *flags, *overrides, "dry_run=true"]


def _run_module(words):
    sys.argv[:] = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


def main():
    for name in _IMPORTED_ONCE:
        import_module(name)
    os.chdir(sys.argv[1])
    sys.path.insert(0, sys.argv[1])  # as `python -m` does for its working folder
    status = 0
    for words in json.load(sys.stdin):
        process = multiprocessing.get_context("fork").Process(target=_run_module, args=[words])
        process.start()
        process.join()
        if process.exitcode:
            print(f"Failed: python -m {shlex.join(words)}", file=sys.stderr, flush=True)
            status = 1
    sys.exit(status)


if __name__ == "__main__":
    main()
