"""Programming problems: one turn writes a Python program, which is then run on hidden tests in the sandbox."""

import asyncio
import base64
import io
import json
import pickle
import zlib
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, NoReturn

from pydantic import BaseModel, Field, PositiveInt, TypeAdapter

from shared.errors import UserError
from shared.fences import fences
from shared.rows import FromJson, Row
from shared.sandbox.base import START_TIMEOUT, UNPACK, Sandbox, Sandboxes, Workspace, pack
from shared.tasks.base import Task
from shared.tasks.lacking import NeedsPrograms
from shared.tasks.prompts import read_prompt
from shared.tasks.single_turn import SingleTurnTask, SingleTurnTasks
from shared.trajectory.record import Grade

MAX_TEST_BYTES = 1 << 30  # of one problem's tests, unpacked


class Case(BaseModel):
    """One hidden test: an input, and the output that is expected."""

    input: str
    output: str


class _TextOnly(pickle.Unpickler):
    """An unpickler that can run no code, since it finds no class or function."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"the pickle asks for {module}.{name}, and may hold only text")


def read_cases(stored: str) -> list[Case]:
    """The tests in a field, which holds JSON, or LiveCodeBench's base64 of zlib of a pickle of that JSON."""
    if not stored.lstrip().startswith("["):
        compressed = base64.b64decode(stored)
        pickled = zlib.decompressobj().decompress(compressed, MAX_TEST_BYTES)
        stored = _TextOnly(io.BytesIO(pickled)).load()
    return TypeAdapter(list[Case]).validate_json(stored)


def same_output(printed: str, expected: str) -> bool:
    """Whether two outputs agree line by line, with numbers compared exactly and by value, as in LiveCodeBench."""
    printed_lines = printed.strip().split("\n")
    expected_lines = expected.strip().split("\n")
    return len(printed_lines) == len(expected_lines) and all(map(_same_line, printed_lines, expected_lines))


def _same_line(printed: str, expected: str) -> bool:
    if printed.strip() == expected.strip():
        return True
    try:
        return [Decimal(word) for word in printed.split()] == [Decimal(word) for word in expected.split()]
    except InvalidOperation:
        return False


def _same_value(printed: str, expected: str) -> bool:
    """Whether two texts are the same JSON. Whole numbers are read as Decimal, since `int` refuses over 4,300 digits."""
    try:
        return bool(json.loads(printed, parse_int=Decimal) == json.loads(expected, parse_int=Decimal))
    except (ValueError, RecursionError):
        return False


def _program_in(reply: str) -> str | None:
    """The reply's last closed block of Python, or else its last closed block of any language."""
    blocks = [fence for fence in fences(reply) if fence.closed]
    python = [fence for fence in blocks if fence.language.lower().startswith("py")]
    candidates = python or blocks
    return candidates[-1].body if candidates else None


class CodeTask(SingleTurnTask, NeedsPrograms):
    """A programming problem, which is solved if the reply's program passes every hidden test."""

    grader_revision = 2
    known_by = "prompt"
    runs_code = True

    tests: tuple[str, ...]  # the public ones and then the private, as they are stored, since unpacked they are large
    function: str = Field(pattern=r"^\w*$")  # to call. With none, the program reads standard input
    test_seconds: PositiveInt = 6
    memory_mb: PositiveInt = 4096

    def cases(self) -> list[Case]:
        return [case for stored in self.tests for case in read_cases(stored)]

    @property
    def grading_setup(self) -> str:
        return "any code"

    async def lacking(self, sandboxes: Sandboxes) -> list[str]:
        async with sandboxes.open(Workspace()) as sandbox:
            result = await sandbox.execute("python3 -c pass", START_TIMEOUT)
        return [] if result.exit_code == 0 else ["python3"]

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        program = _program_in(reply)
        if program is None:
            return Grade(reward=0, detail="The answer holds no code block.")
        async with sandboxes.open(Workspace()) as sandbox:
            runner = pack([Path(__file__).with_name("runner.py")])
            await sandbox.prepare(f"{UNPACK} && python3 -c pass", stdin=runner)
            await sandbox.prepare("cat > solution.py", stdin=program.encode())
            cases = await asyncio.to_thread(self.cases)
            public = len(read_cases(self.tests[0]))
            for number, case in enumerate(cases, 1):
                if failure := await self._run(case, f"test {number} of {len(cases)}", number <= public, sandbox):
                    return Grade(reward=0, detail=failure)
        return Grade(reward=1)

    async def _run(self, case: Case, name: str, is_public: bool, sandbox: Sandbox) -> str:
        """Why the program fails this test, or "". The limit is on CPU time, so a busy machine changes no verdict."""
        limits = f"ulimit -t {self.test_seconds} -v {self.memory_mb * 1024}"
        program = f"python3 -I runner.py {self.function} < input 2> errors"
        script = f"cat > input; {limits}; {program} || {{ tail -c 300 errors; exit 1; }}"
        room = 2 * len(case.output.encode()) + 100_000
        result = await sandbox.execute(script, 10 * self.test_seconds, case.input.encode(), room)
        if result.exit_code != 0:
            return f"The program failed, or ran out of time or memory: in {name}.\n{result.text[-300:]}"
        same = _same_value if self.function else same_output
        if same(result.text, case.output):
            return ""
        wanted = f"{case.output[:100]!r} was wanted" if is_public else "that test is private"
        return f"The output is wrong: in {name} it gave {result.text[:100]!r}, and {wanted}."


class _Metadata(BaseModel):
    metadata: Annotated[dict[str, Any], FromJson] = {}


class CodeTasks(SingleTurnTasks):
    """A set of programming problems in LiveCodeBench's schema."""

    id_field: str = "question_id"
    subset_field: str = "difficulty"
    instruction: str = ""  # for a program that reads standard input
    starter_instruction: str = ""  # for one that completes starter code
    test_seconds: PositiveInt = 6  # of CPU time, for each test
    memory_mb: PositiveInt = 4096

    def task(self, row: Row) -> Task:
        asked = read_prompt(row, "question_content")
        starter = row.get("starter_code", "")
        how = f"{self.starter_instruction}\n\n```python\n{starter}\n```" if starter else self.instruction
        tests = [row.require("public_test_cases"), row.get("private_test_cases", "") or "[]"]
        task = row.parse(
            CodeTask,
            id=self.id_of(row),
            prompt=f"{asked.text.strip()}\n\n{how}".strip(),
            lead_in=asked.lead_in,
            subset=row.get(self.subset_field, ""),
            tests=[stored if isinstance(stored, str) else json.dumps(stored) for stored in tests],
            function=row.parse(_Metadata).metadata.get("func_name") or "",
            test_seconds=self.test_seconds,
            memory_mb=self.memory_mb,
            grade_cut_off=self.grade_cut_off,
        )
        try:
            if not task.cases():
                raise ValueError("there are none, so any program would pass")
        except (ValueError, EOFError, zlib.error, pickle.UnpicklingError) as error:
            raise UserError(f"{row.where}: its test cases cannot be used: {str(error)[:300]}") from error
        return task
