"""A session of Ray: starting it or joining a cluster, with verl set up for the hardware."""

import contextlib
import importlib.util
import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shared.cluster.garbage import collect_less_often
from shared.cluster.threads import thread_limit
from shared.cluster.watchdog import reaper, watchdog
from shared.console import console
from shared.errors import InfrastructureError, UserError
from shared.hardware import Hardware
from shared.loopback import ON_LOOPBACK

_NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
# Gives the node the address 127.0.0.1 without looking up a route to the internet. Linux obeys it too.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **ON_LOOPBACK}
# No idle workers, and no metrics or record of every call for a dashboard that is off.
_LEAN = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
}
_TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}  # Ray would keep one in the home folder
_ON_GPU = {"VERL_USE_EXTERNAL_MODULES": "shared.training.plugin"}
_ON_CPU = {
    "VERL_USE_EXTERNAL_MODULES": "shared.training.cpu.platform,shared.training.plugin",
    "VERL_PLATFORM": "cpu",
    "TQ_NUM_THREADS": "1",
}
RUN_ID = "PALIMPSEST_RUN_ID"  # in the workers' environment: it tells this run from any other on their machines
Setup = Callable[[], None]  # what a worker calls as it starts


def require_extras(*names: str) -> None:
    """Raise a UserError unless these optional dependencies are installed."""
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        raise UserError(
            f"This run needs {' and '.join(missing)}: pip install 'SOURCE[{','.join(missing)}]', where SOURCE is "
            "Palimpsest's wheel or checkout."
        )


def worker_environment(hardware: Hardware) -> dict[str, str]:
    """The variables that a run's workers get, with a new id for the run."""
    for_device = _ON_CPU if hardware.device == "cpu" else _ON_GPU
    return {**_NO_TELEMETRY, **for_device, **thread_limit(), "TRANSFER_QUEUE_ENABLE": "1", RUN_ID: secrets.token_hex(8)}


@contextlib.contextmanager
def engine(hardware: Hardware, address: str | None, log_file: Path, verl: bool = True) -> Iterator[None]:
    """Ray for the length of the block: the cluster at `address`, or else one that is started here, on loopback.

    Enter this before importing verl or Ray: both read their settings from the environment as they load. Their output,
    and their workers', goes to `log_file`.
    """
    console.print(f"Starting Ray. Its output is in {log_file.name}.")
    for_workers = worker_environment(hardware)
    for_us = dict(for_workers)
    if not address:
        for_us |= _LOOPBACK | _TOKEN
    with contextlib.ExitStack() as stack:
        stack.enter_context(_output_to(log_file))
        stack.enter_context(_environment(for_us))
        import ray

        if verl and hardware.device == "cuda":
            from verl.trainer.constants_ppo import get_ppo_ray_runtime_env

            for_workers |= get_ppo_ray_runtime_env()["env_vars"]
        setup = stack.enter_context(_verl_for_its_owner(for_workers[RUN_ID])) if verl else collect_less_often
        if address:
            stack.enter_context(joined(address, for_workers, setup))
            _check_cluster(hardware)
        else:
            scratch = stack.enter_context(_short_temporary_folder())
            _start(hardware, for_workers, setup, scratch)
            stack.enter_context(reaper(scratch, f"Ray died, or the run was killed. See {log_file}."))
            stack.callback(ray.shutdown)
        try:
            with watchdog():
                yield
        except ray.exceptions.RayError as error:
            logging.getLogger(__name__).exception("A worker failed.")
            cause = str(error).strip().rpartition("\n")[2]
            if isinstance(error, ray.exceptions.OutOfMemoryError):  # whose last line is only advice
                cause = "its node ran out of host memory, so Ray killed it. Other jobs there count too."
            raise InfrastructureError(f"A Ray worker failed: {cause}\nSee {log_file}.") from error


@contextlib.contextmanager
def _verl_for_its_owner(run_id: str) -> Iterator[Setup]:
    """Close verl's sockets to other users, and give the function with which each worker must do the same.

    The keys travel in that function, which Ray keeps behind its token. It would show `env_vars` on a command line.
    """
    from zmq import curve_keypair

    from shared.cluster.meeting import tell_verl_where_to_meet
    from shared.cluster.zeromq import lock, unlock

    keys = curve_keypair()

    def setup() -> None:
        collect_less_often()
        lock(*keys)
        tell_verl_where_to_meet(run_id)

    lock(*keys)
    try:
        yield setup
    finally:
        unlock()


def _start(hardware: Hardware, for_workers: Mapping[str, str], setup: Setup | None, scratch: str) -> None:
    # Even with usage statistics off, Ray asks the cloud's metadata addresses where it runs, unless this file is in
    # its home. So Ray's own processes get a home of their own, and the workers get the user's back.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    env = {**for_workers, "HOME": str(Path.home())}
    # verl reserves up to ten CPUs for each device, and schedules on GPUs alone. Ray's counts are only bookkeeping.
    resources = {"num_cpus": max(os.cpu_count() or 1, 10 * hardware.devices + 8)}
    if hardware.device == "cpu":
        resources |= {"num_gpus": hardware.devices, "object_store_memory": 2 << 30}
    inner = str(Path(scratch, "r"))  # Ray opens the folder that it is given to everyone
    with _environment({"HOME": scratch, **_LEAN}):
        _init("local", env, setup, include_dashboard=False, _temp_dir=inner, **resources)


def _init(address: str, env: Mapping[str, str], setup: Setup | None, **options: Any) -> None:
    import ray

    runtime_env: dict[str, Any] = {"env_vars": env}
    if setup:
        runtime_env["worker_process_setup_hook"] = setup
    on_terminate = signal.getsignal(signal.SIGTERM)
    ray.init(address, runtime_env=runtime_env, **options)
    signal.signal(signal.SIGTERM, on_terminate)  # Ray's handler would leave its processes and folders behind


@contextlib.contextmanager
def joined(address: str, for_workers: Mapping[str, str], setup: Setup | None = None, **options: Any) -> Iterator[None]:
    """Join a running cluster for the length of the block. This machine must be one of its nodes."""
    import ray

    try:
        with _environment(_NO_TELEMETRY):
            _init(address, {**_NO_TELEMETRY, **for_workers}, setup, **options)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"ray_address: no Ray cluster answers at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def live_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def node_name(node: Mapping[str, Any]) -> str:
    """A node as messages name it."""
    return f"{node['NodeName']} ({node['NodeID'][:8]})"


def _check_cluster(hardware: Hardware) -> None:
    large = sum(node["Resources"].get("GPU", 0) >= hardware.devices_per_node for node in live_nodes())
    if large < hardware.nodes:  # verl would wait for them for ever
        hint = " On CPUs, verl places its processes by Ray's --num-gpus too." if hardware.device == "cpu" else ""
        raise UserError(f"This run needs {hardware.describe()}, and the cluster has {large} such nodes.{hint}")


def _short_temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Only its owner can enter it. Ray's sockets go here, and a socket's path holds about 100 bytes."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
    return tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Send all output to a file, by descriptor: log handlers and children keep the streams that they first saw."""
    streams = {1: sys.stdout, 2: sys.stderr}
    saved = {descriptor: os.dup(descriptor) for descriptor in streams}
    with path.open("a") as file:
        for descriptor, stream in streams.items():
            stream.flush()
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            for descriptor, stream in streams.items():
                stream.flush()
                os.dup2(saved[descriptor], descriptor)
                os.close(saved[descriptor])
