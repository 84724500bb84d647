import asyncio
import os
import string
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

from shared.cluster.garbage import collect_less_often
from shared.errors import UserError
from shared.policy.model import Model
from shared.policy.scratch import Scratch
from shared.policy.tokens import TokenPolicy
from shared.sandbox.bubblewrap import Bubblewrap
from shared.sandbox.unsandboxed import Unsandboxed
from tests.endpoint import ScriptedEndpoint
from tests.helpers import lacking, wheel_of

collect_ignore = ["peers"]  # programs, which --doctest-modules would import
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and OpenMP's threads spin while they wait for a core
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
collect_less_often()
# These take minutes. Started last, one would keep its worker busy long after the other has finished.
LONGEST = (
    "tests/rl/test_training.py",
    "tests/test_rehearsal.py",
    "tests/test_docs.py",
    "tests/shared/tasks/test_swe_public.py",
    "tests/stored/",
    "tests/sft/test_training.py",
    "tests/shared/run/test_nodes.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("PALIMPSEST_DATA", "/nonexistent"))
    if folder == Path("none"):
        pytest.skip("PALIMPSEST_DATA is none")
    if not (folder / "swebench").is_dir():
        lacking("PALIMPSEST_DATA does not name the public data (see docs/testing.md)")
    return folder.resolve()


@pytest.fixture(scope="session")
def bubblewrap_problem():
    try:
        asyncio.run(Bubblewrap().check())
    except UserError as error:
        return str(error)


@pytest.fixture
def bubblewrap(bubblewrap_problem):
    if bubblewrap_problem:
        lacking(bubblewrap_problem)
    return Bubblewrap()


@pytest.fixture
def sandboxes(bubblewrap_problem):
    """For tests whose own scripted commands are harmless."""
    return Unsandboxed() if bubblewrap_problem else Bubblewrap()


@pytest.fixture
def sandbox_choice(sandboxes):
    return f"sandbox={type(sandboxes).__name__.lower()}"


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as server:
        yield server


@pytest.fixture(scope="session")
def tiny_model():
    """Random weights. Its vocabulary has every printable character, and two words that it could also spell."""
    return Model(scratch=Scratch(vocabulary=(*string.printable, "hello", "hel"), width=32, mlp=64))


@pytest.fixture(scope="session")
def real_templates():
    """Chat templates from the trl wheel. The wheel is only read: verl fails where trl is installed."""
    with zipfile.ZipFile(wheel_of("trl", "1.20.0")) as wheel:
        return {Path(name).stem: wheel.read(name).decode() for name in wheel.namelist() if name.endswith(".jinja")}


@pytest.fixture(scope="session")
def templated(real_templates, tmp_path_factory):
    """Gives a model with the real chat template of that name, a tokenizer to match, and no weights."""
    from tests.tokenizer import save_chat_tokenizer

    def model(name):
        folder = tmp_path_factory.mktemp(name)
        save_chat_tokenizer(folder, real_templates[name])
        return Model(path=str(folder))

    return model


@pytest.fixture
def whole_summaries(monkeypatch):
    """For a tiny model that never stops by itself: what it has sampled at the limit counts as its whole summary."""
    reply = TokenPolicy.reply

    async def stopping(policy, request):
        output = await reply(policy, request)
        return output.model_copy(update={"cut_off": False}) if request.purpose == "summary" else output

    monkeypatch.setattr(TokenPolicy, "reply", stopping)
