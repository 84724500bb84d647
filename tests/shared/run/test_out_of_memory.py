import os
import subprocess
import sys

import pytest

ONE_TASK = """
import sys
import time
from pathlib import Path

from shared.cluster.session import engine
from shared.hardware import Hardware

with engine(Hardware(device="cpu"), None, Path(sys.argv[1]), verl=False):
    import ray

    ray.get(ray.remote(max_retries=0)(lambda: time.sleep(60)).remote())
"""


@pytest.mark.slow
def test_a_worker_that_ray_kills_for_memory_is_reported_as_such(tmp_path):
    always_full = os.environ | {"RAY_memory_usage_threshold": "0.001"}
    command = [sys.executable, "-c", ONE_TASK, tmp_path / "engine.log"]
    done = subprocess.run(command, env=always_full, capture_output=True, text=True, timeout=180, check=False)
    assert "A Ray worker failed: its node ran out of host memory" in done.stderr.splitlines()[-2]
