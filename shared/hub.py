"""Data sets and models on the Hugging Face hub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from shared.errors import UserError
from shared.rows import Row
from shared.settings import Settings

_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def is_hub_name(name: str) -> bool:
    """Whether this names a repository, and no address or path. A folder that exists hides the one of its name."""
    return bool(_NAME.fullmatch(name)) and not Path(name).exists()


def hub_commit(kind: str, name: str, revision: str | None) -> str | None:
    """The commit that a branch or tag stands at, by the hub or else by its cache. None if neither can tell."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RevisionResolutionError

    try:
        return HfApi().resolve_revision(name, repo_type=kind, revision=revision).resolved
    except (HfHubHTTPError, HFValidationError, RevisionResolutionError):
        return None  # whatever reads the repository next says why it cannot


def hub_snapshot(name: str, revision: str | None, patterns: list[str]) -> Path:
    """A model's files, downloaded if need be."""
    import httpx
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OfflineModeIsEnabled, httpx.TransportError):  # it turns to the cache for a branch, but not for a commit
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=True))


class HubFolder(Settings):
    """A section whose `path` is a folder or, once it has a `revision`, a model's name on the hub."""

    path: Path | None = None
    revision: str | None = None  # a commit, a tag or a branch, if `path` is a name on the hub

    @property
    def on_hub(self) -> bool:
        return bool(self.path and self.revision) and is_hub_name(str(self.path))

    def folder(self, *patterns: str) -> Path:
        """The folder. If it is on the hub, the files that match are downloaded first."""
        assert self.path
        if not self.on_hub:
            if not self.path.expanduser().exists():
                may_be_name = len(self.path.parts) == 2 and is_hub_name(str(self.path))
                hint = " If that is a name on the hub, also set the `revision` beside it." if may_be_name else ""
                raise UserError(f"There is no {self.path}.{hint}")
            return self.path.expanduser()
        try:
            return hub_snapshot(str(self.path), self.revision, list(patterns))
        except Exception as error:  # the hub's client has no common base for its errors
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.path} is not a folder, and the hub does not give it at the revision {self.revision}: {cause}"
            ) from error

    def file_at_hand(self, name: str) -> Path | None:
        """One of its files, if that is in the folder or in the hub's cache."""
        if self.on_hub:
            from huggingface_hub import try_to_load_from_cache

            cached = try_to_load_from_cache(str(self.path), name, revision=self.revision)
            return Path(cached) if isinstance(cached, str) else None
        file = self.path.expanduser() / name if self.path else None
        return file if file and file.is_file() else None


def hub_rows(
    name: str,
    config: str | None,
    split: str,
    revision: str | None,
    limit: int | None = None,
    columns: Sequence[str] = (),
) -> list[Row]:
    """A data set's rows. With a limit, the first are streamed and the rest is never downloaded.

    The config `*` stands for them all, and each row then names its own in the field `config`.
    """
    import datasets

    found: list[dict[str, Any]] = []
    with _from_hub(name):
        parts = datasets.get_dataset_config_names(name, revision=revision) if config == "*" else [config]
        for part in parts:
            builder = _builder(name, part, revision)
            if limit is None:
                builder.download_and_prepare()
                dataset = builder.as_dataset(split)
            else:
                dataset = builder.as_streaming_dataset(split)
            if columns:
                dataset = dataset.select_columns(list(columns))
            for row in islice(dataset, limit):
                found.append({"config": part, **row} if config == "*" else row)
    return [Row(fields, name, number) for number, fields in enumerate(found, 1)]


def _builder(name: str, config: str | None, revision: str | None) -> Any:
    """Without the hub, `datasets` would read the copy that it cached last, whichever commit was asked for."""
    from datasets import load_dataset_builder
    from datasets.packaged_modules.cache.cache import Cache

    builder = load_dataset_builder(name, config, revision=revision)
    if isinstance(builder, Cache) and _COMMIT.fullmatch(revision or ""):
        builder = Cache(
            dataset_name=builder.dataset_name,
            config_name=builder.config.name,
            repo_id=name,
            version=str(builder.config.version),
            hash=revision,
        )
        if not Path(builder.cache_dir).is_dir():
            raise ConnectionError(f"the hub is out of reach, and the cache lacks the commit {revision}.")
    return builder


def hub_file(name: str, file: str, revision: str | None) -> Path:
    """One file of a data set, downloaded if need be."""
    from huggingface_hub import hf_hub_download

    with _from_hub(name):
        return Path(hf_hub_download(name, file, repo_type="dataset", revision=revision))


@contextmanager
def _from_hub(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client has no common base for its errors
        raise UserError(f"Cannot load {name} from the hub: {error}\nSet its `path` to a copy.") from error
