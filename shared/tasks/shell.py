"""Tasks that are graded by a command in the final workspace."""

import asyncio
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from pydantic import Field, PositiveFloat, PrivateAttr, field_validator

from shared.errors import UserError
from shared.rows import Row, unix_lines
from shared.sandbox.base import UNPACK, Sandbox, Sandboxes, SetupFailed, Workspace, pack
from shared.tasks.base import Agent, RowTasks, Task
from shared.tasks.lacking import NeedsPrograms, lacking_for
from shared.tasks.prompts import read_prompt
from shared.trajectory.record import Grade


class ShellTask(NeedsPrograms):
    """A task in a sandbox, which is solved if its `check` command succeeds once the agent has finished."""

    content_fields = ("workspace", "image", "setup")  # its check is no part of the problem

    check: str = Field(pattern=r"\S")  # a blank command would pass everything
    workspace: Path | None = None  # a folder, whose copy the agent starts in
    image: str | None = None
    setup: str = ""  # a script that runs before the agent arrives
    check_files: tuple[Path, ...] = ()  # copied into the workspace only for the check
    check_timeout: PositiveFloat = 300
    _source: frozenset[Path] = PrivateAttr(frozenset())  # its file. As a field, any new row would change this task

    _commands = field_validator("check", "setup")(unix_lines)

    def check_sandbox(self, sandboxes: Sandboxes) -> None:
        if self.image and not sandboxes.runs_images:
            raise UserError(f"The task {self.id} has the image {self.image}: set sandbox=docker or apptainer.")

    def _open(self, sandboxes: Sandboxes) -> AbstractAsyncContextManager[Sandbox]:
        workspace = Workspace(
            folder=self.workspace, image=self.image, setup=self.setup, hidden=self.check_files, withheld=self._source
        )
        return sandboxes.open(workspace)

    async def lacking(self, sandboxes: Sandboxes) -> list[str]:
        told = f"{self.lead_in.system}\n{self.prompt}\n{self.material}"
        try:
            async with self._open(sandboxes) as sandbox:
                return await lacking_for(self.check, self.check_files, told, sandbox)
        except SetupFailed:  # its rollouts end so too, before the model is called
            return []

    async def attempt(self, agent: Agent, sandboxes: Sandboxes) -> Grade:
        async with self._open(sandboxes) as sandbox:
            await agent(sandbox)
            if self.check_files:
                archive = await asyncio.to_thread(pack, self.check_files)
                copied = await sandbox.execute(UNPACK, self.check_timeout, stdin=archive)
                if copied.exit_code != 0:
                    return Grade(reward=0, detail=f"The workspace does not take the check's files: {copied.text}")
            result = await sandbox.execute(self.check, self.check_timeout, limit=2000)
        if result.exit_code == 0:
            return Grade(reward=1, detail=result.text)
        cause = "timed out" if result.exit_code is None else f"failed: its exit code is {result.exit_code}"
        return Grade(reward=0, detail=f"The check {cause}.\n{result.text}".strip())


class ShellTasks(RowTasks):
    """A set of shell tasks, each a row with a prompt and a check."""

    fixed_columns = ("prompt", "check")

    check_timeout: PositiveFloat = 300

    def task(self, row: Row) -> Task:
        folders = self._paths(row, "workspace")
        workspace = folders[0] if folders else None
        check_files = self._paths(row, "check_files")
        if workspace and not workspace.is_dir():
            raise UserError(f"{row.where}: `workspace` must be a folder, and {workspace} is a file.")
        if workspace and any(path.is_relative_to(workspace) for path in check_files):
            raise UserError(f"{row.where}: `check_files` lie inside `workspace`, where the agent would read them.")
        asked = read_prompt(row, "prompt")
        task = row.parse(
            ShellTask,
            id=row.require(self.id_field),
            prompt=asked.text,
            lead_in=asked.lead_in,
            workspace=workspace,
            check_files=check_files,
            check_timeout=self.check_timeout,
        )
        if self.path:
            task._source = frozenset({self.path.expanduser().resolve()})
        return task

    def _paths(self, row: Row, field: str) -> list[Path]:
        """The paths that a field names, relative to the file of tasks. Only `check_files` may hold a list."""
        value = row.get(field, None)
        if not value:
            return []
        names = value if field == "check_files" and isinstance(value, list) else [value]
        if not all(isinstance(name, str) for name in names):
            raise UserError(f"{row.where}: `{field}` must name a path, and holds {value}.")
        base = self.path.expanduser().parent if self.path else Path()
        paths = [(base / name).resolve() for name in names]
        if missing := [path for path in paths if not path.exists()]:
            raise UserError(f"{row.where}: `{field}` names {missing[0]}, which does not exist.")
        return paths
