"""scripts/slurm.sh, with stand-ins for Slurm and for the Ray that it would start."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

FILES = {
    "bin/activate": 'PATH="$VENV/bin:$PATH"',
    "bin/scontrol": 'tr , "\\n" <<< "$3"',
    "bin/srun": '[ "$5" = mkdir ] && echo "$1 $2" > made && exec "${@:5}"\n'
    'echo "$RAY_AUTH_MODE ${#RAY_AUTH_TOKEN} $(stat -c %a "$RAY_TMPDIR") $*" >> "$VENV/started"',
    "bin/python": f'exec {sys.executable} -S "$@"',
    "bin/sleep": "/bin/sleep 0.05",
    "ray.py": "def init(): pass\ndef nodes(): return [{'Alive': True} for _ in open('started')]",
}


@pytest.mark.slow
def test_ray_starts_on_every_node_before_the_command_runs_and_its_status_is_the_jobs(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"VENV": str(tmp_path), "SLURM_JOB_NODELIST": "a,b,c"}
    job = 'echo "$RAY_ADDRESS $0"; sort started; rmdir "$RAY_TMPDIR"; exit 7'
    argv = ROOT / "scripts/slurm.sh", "sh", "-c", job, "two words"
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    step = "token 64 700 --nodes=1 --ntasks=1 --overlap --nodelist={} ray start --block {}".format
    started = [step("a", "--head --port=6379 --include-dashboard=false"), *(step(n, "--address=a:6379") for n in "bc")]
    assert (done.returncode, done.stdout.splitlines()) == (7, ["a:6379 two words", *started])
    assert (tmp_path / "made").read_text() == "--nodes=3 --ntasks=3\n"
