"""Where a run goes if the user names no folder."""

import os
import re
from pathlib import Path

from rainbow.errors import BadInput
from rainbow.settings.config import Config
from rainbow.settings.variants import variant_name

DEFAULT_RUNS = Path("results/runs")
_LONGEST_FOLDER_NAME = 255  # bytes, on the usual file systems


def run_name(config: Config) -> Path:
    return Path(safe_name(config.task)) / f"{config.preset}-{safe_name(variant_name(config))}-seed{config.seed}"


def safe_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".") or "_"


def checked_path(path: Path) -> Path:
    if too_long := [part for part in path.parts if len(os.fsencode(part)) > _LONGEST_FOLDER_NAME]:
        raise BadInput(
            f"the folder name {too_long[0]:.40}… is over the limit of {_LONGEST_FOLDER_NAME} bytes; "
            "shorten it, or the label in it"
        )
    return path
