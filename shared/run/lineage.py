"""What an export says of its training: `palimpsest.json` for programs, and a model card for people."""

import contextlib
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from shared.errors import UserError, describe
from shared.files import write_whole
from shared.formats import Format
from shared.hub import HubFolder
from shared.policy.model import Model
from shared.run.habits import Habits
from shared.settings import Settings
from shared.tasks.problems import Problems

FILE = "palimpsest.json"
LINEAGE = Format()
_BESIDE = "trained_on.json"  # format version 1 kept a list of marks in the run's folder, beside its models
Export = Callable[[Path, Path], None]  # makes a checkpoint a model


class Round(Settings):
    """One run of training."""

    stage: Literal["sft", "rl", "memory"]
    trained_tasks: int
    held_out_tasks: int


class Lineage(Settings):
    """The record of how a model was trained, which travels with it. It holds no task's text, no path and no key."""

    base_model: str | None = Field(None, pattern=r"^[\w.-]+(/[\w.-]+)?$")  # on the hub
    rounds: tuple[Round, ...] = ()
    habits: Habits = Habits()
    trained: frozenset[str] = frozenset()  # the marks of problems
    validated: frozenset[str] = frozenset()  # they chose among its checkpoints, so they are no test of it either

    @classmethod
    def of(cls, model: Model) -> Self:
        """The lineage of a model. It downloads nothing, so for one on the hub call `fetch` first."""
        if not model.on_hub:
            return cls.in_folder(model.path)
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        try:
            cached = try_to_load_from_cache(str(model.path), FILE, revision=model.revision)
        except HFValidationError:  # whatever loads the model says what is wrong with its name
            return cls()
        found = cls._read(Path(cached)) if isinstance(cached, str) else cls()
        return found.model_copy(update={"base_model": model.path})

    @classmethod
    def of_network(cls, network: HubFolder) -> Self:
        """The lineage of a memory network. For one on the hub, this one file is downloaded."""
        if not network.on_hub:
            return cls.in_folder(network.path)
        return cls.in_folder(network.folder(FILE)).model_copy(update={"base_model": str(network.path)})

    @classmethod
    def in_folder(cls, path: str | Path | None) -> Self:
        """The lineage of a model or a memory network on disk. It is empty if we did not train it, or not yet."""
        if not path:
            return cls()
        folder = Path(path).expanduser().resolve()
        if (folder / FILE).exists():
            return cls._read(folder / FILE)
        if (folder.parent / _BESIDE).exists():
            return cls(trained=json.loads((folder.parent / _BESIDE).read_bytes()))
        return cls()

    @classmethod
    def _read(cls, file: Path) -> Self:
        try:
            fields = LINEAGE.upgraded(json.loads(file.read_bytes()), file)
            del fields["format_version"]
            return cls.model_validate(fields)
        except (OSError, ValueError, AttributeError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else error
            raise UserError(f"{file} says how the model was trained, and cannot be read: {cause}") from error

    def after(self, stage: str, problems: Problems, held_out: Collection[str], habits: Habits | None = None) -> Self:
        """The lineage of a model that is trained from this one. Without `habits`, it keeps this one's."""
        trained = [problem.marks for name, problem in problems.items() if name not in held_out]
        validated = [problems[name].marks for name in held_out]
        latest = Round.model_validate({"stage": stage, "trained_tasks": len(trained), "held_out_tasks": len(validated)})
        return type(self)(
            base_model=self.base_model,
            rounds=(*self.rounds, latest),
            habits=habits or self.habits,
            trained=self.trained.union(*trained),
            validated=self.validated.union(*validated),
        )

    def write(self, folder: Path) -> None:
        """Write `palimpsest.json` and the model card into a model's folder."""
        fields = self.model_dump(mode="json") | {"trained": sorted(self.trained), "validated": sorted(self.validated)}
        write_whole(folder / FILE, json.dumps(LINEAGE.stamped(fields), indent=1) + "\n")
        write_whole(folder / "README.md", self._card())

    def stamping(self, export: Export) -> Export:
        """An export that does what `export` does, and then writes this lineage into the model."""

        def stamped(checkpoint: Path, target: Path) -> None:
            export(checkpoint, target)
            self.write(target)

        return stamped

    def _card(self) -> str:
        is_network = self.rounds[-1].stage == "memory"
        lines = ["---", "tags: [palimpsest]"]
        if self.base_model:
            lines.append(f"base_model: {json.dumps(self.base_model)}")
        lines += ["---", "", f"# A {'memory network' if is_network else 'model'} trained with Palimpsest", ""]
        lines += ["| stage | tasks trained on | tasks held out |", "| --- | --- | --- |"]
        lines += [f"| {each.stage} | {each.trained_tasks} | {each.held_out_tasks} |" for each in self.rounds]
        lines += [
            "",
            f"`{FILE}` has hashes of those tasks. Palimpsest refuses to evaluate on them unless asked to.",
            "",
        ]
        if is_network:
            lines.append("It works only with its own actor, as `compaction=remory compaction.memory.path=THIS_FOLDER`.")
        else:
            lines.append("Open it with `from_pretrained`, or give it to a stage as `model.path`.")
        if self.habits.protocol and self.habits.compaction:
            kinds = f"the protocol `{self.habits.protocol.kind}` and the compaction `{self.habits.compaction.kind}`"
            lines += ["", f"It was trained with {kinds}. That file has their settings, and its prompts."]
            lines.append("They are its defaults in Palimpsest. Another harness should give it the same prompts.")
        if self.habits.harness not in (None, "loop"):
            lines += ["", f"It was trained behind the outside harness `{self.habits.harness}`."]
        return "\n".join(lines) + "\n"


def fetch(model: Model) -> None:
    """Put the lineage of a model on the hub into the cache, if it has one."""
    if not model.on_hub:
        return
    import httpx
    from huggingface_hub import file_exists, hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    # Without the hub, the cache has this file if it has the model. Otherwise loading the model says what is wrong.
    with contextlib.suppress(httpx.TransportError, OfflineModeIsEnabled, HfHubHTTPError, HFValidationError):
        if file_exists(str(model.path), FILE, revision=model.revision):  # unlike a download, it fails at once
            hf_hub_download(str(model.path), FILE, revision=model.revision)
