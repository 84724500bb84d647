"""BrowseComp: questions whose answers are hard to find on the web. Its authors ask that they never be published."""

import base64
import hashlib
import re
import shlex
import urllib.request
from itertools import cycle
from typing import Literal

from pydantic import BaseModel, Field

from shared.errors import InfrastructureError, UserError
from shared.files import cache_folder, write_whole
from shared.policy.judge import Judge, entry
from shared.rows import Row, read_rows
from shared.sandbox.base import CommandResult, Sandboxes, Shell, Workspace
from shared.sandbox.process import Process
from shared.tasks.base import Agent, RowTasks, Task
from shared.trajectory.record import Grade

_WEB = re.compile(r"\s*web\s+(\S.*?)\s*", re.DOTALL)
_MISUSED = "web() { echo 'web must be the whole command: web QUERY' >&2; return 2; }"
_ATTEMPTS = 3


def decrypt(text: str, canary: str) -> str:
    """Undo BrowseComp's encryption: base64 of the text, XORed with the repeated SHA-256 of its row's canary."""
    key = cycle(hashlib.sha256(canary.encode()).digest())
    return bytes(byte ^ next(key) for byte in base64.b64decode(text, validate=True)).decode()


class _Verdict(BaseModel):
    reason: str = ""
    verdict: Literal["correct", "incorrect"]


class _WithWeb(Shell):
    """A shell in which `web QUERY` runs the user's search command on the host, with its network and keys.

    The query is only ever that command's standard input.
    """

    def __init__(self, sandbox: Shell, search: str) -> None:
        self._sandbox = sandbox
        self._search = search

    async def run(self, command: str, timeout: float, limit: int = 10_000) -> CommandResult:
        asked = _WEB.fullmatch(command)
        if not asked:
            return await self._sandbox.run(command, timeout, limit)
        for _ in range(_ATTEMPTS):
            process = await Process.start(["bash", "-c", self._search], env=None, errors=False)
            try:
                process.write(_unquoted(asked[1]).encode(), close=True)
                reading = await process.read_to_end(timeout, limit)
            finally:
                code = await process.kill()
            if code == 0:
                return CommandResult(reading.data, 0, reading.omitted)
        outcome = "timed out" if reading.end == "timeout" else f"exited with {code}"
        raise InfrastructureError(f"tasks.search {outcome}, {_ATTEMPTS} times.")


def _unquoted(query: str) -> str:
    """The query without quotes around the whole of it, which are the shell's. Any others are the search engine's."""
    try:
        words = shlex.split(query)
    except ValueError:
        return query
    return words[0] if len(words) == 1 and query[0] in "'\"" else query


class Question(Task):
    """One BrowseComp question. The agent searches with `web`, and a judge compares its last turn with the answer."""

    known_by = "prompt"

    question: str
    answer: str = Field(min_length=1)
    search: str
    judge: Judge

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        async with sandboxes.open(Workspace(profile=_MISUSED)) as sandbox:
            trajectory = await agent(_WithWeb(sandbox, self.search))
        reply = trajectory.turns[-1].text.strip() if trajectory.ending.status == "finished" else ""
        if not reply:
            return Grade(reward=0, detail="It gave no answer.")
        judge = self.judge.model_copy()
        try:
            shown = entry("question", self.question) + entry("response", reply) + entry("correct answer", self.answer)
            ruling = await judge.rule(shown, _Verdict)
        finally:
            await judge.close()
        if ruling.reply is None:
            raise InfrastructureError("The judge gave no verdict that could be used.")
        verdict = ruling.reply.verdict
        detail = f"The judge found the answer {verdict}. {ruling.reply.reason}".strip()
        return Grade(reward=float(verdict == "correct"), detail=detail, usage=ruling.usage)


class BrowseComp(RowTasks):
    """The BrowseComp questions, read from their encrypted file."""

    # A command of yours, which reads a query on its standard input and prints what it finds.
    search: str = Field(pattern=r"\S")
    judge: Judge
    instruction: str  # follows each question

    def rows(self) -> list[Row]:
        """`dataset` is the address of the encrypted file."""
        if self.path:
            return super().rows()
        name = hashlib.sha256(str(self.dataset).encode()).hexdigest()[:16]
        file = cache_folder() / "browsecomp" / f"{name}.csv"
        if not file.exists():
            try:
                with urllib.request.urlopen(str(self.dataset), timeout=120) as response:
                    write_whole(file, response.read())
            except (OSError, ValueError) as error:
                raise UserError(f"Cannot download {self.dataset}: {error}\nSet tasks.path to a copy.") from error
        return read_rows(file)

    def task(self, row: Row) -> Question:
        try:
            question = decrypt(row.require("problem"), row.require("canary"))
            answer = decrypt(row.require("answer"), row.require("canary"))
        except (ValueError, TypeError, AttributeError):
            raise UserError(f"{row.where}: `problem` and `answer` are not encrypted with its `canary`.") from None
        return row.parse(
            Question,
            id=self.id_of(row),
            prompt=f"{question}\n\n{self.instruction}",
            question=question,
            answer=answer,
            subset=row.get("problem_topic", ""),
            search=self.search,
            judge=self.judge,
        )
