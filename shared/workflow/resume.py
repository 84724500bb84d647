"""A run that an earlier release began goes on with the settings that it stored, whatever our files say now."""

import logging
from collections.abc import Collection
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from shared.ownership import run_config
from shared.run.folder import RunFolder
from shared.run.migrations import CONFIG, changed_since, ignored_in, mends
from shared.settings import flatten


def keep_stored_settings(config: DictConfig, chosen: Collection[str]) -> None:
    """Put back each stored value that a later release changed, unless the user has `chosen` that very key.

    Any other difference is the user's doing, and the folder refuses it.
    """
    folder = RunFolder(Path(str(config.run_dir)).expanduser())
    if not (folder.has_work and run_config(folder.path)):
        return
    stored, version = folder.config(), folder.begun_in
    if version == CONFIG.version or stored.get("stage") != config.stage:
        return
    notes = list(mends(version, stored))
    ignored = ignored_in(version, stored)
    for key, value in flatten(stored).items():
        changed_by_us = key not in chosen and changed_since(version, str(config.run_name), key)
        if not changed_by_us and key not in ignored:
            continue
        today = OmegaConf.select(config, key, default="unset")
        if today == value:
            continue
        notes.append(f"It keeps {key}={value}, where a new run has {today}.")
        if key == "compaction._target_":  # another class has other keys
            config.compaction = stored["compaction"]
        else:
            OmegaConf.update(config, key, value, merge=False, force_add=True)
    if notes and not config.dry_run and not folder.finished:
        logging.getLogger(__name__).warning("\n  ".join([f"An earlier release began {folder.path}.", *notes]))
