"""The presets that ship with the package."""

from functools import cache, reduce
from operator import or_
from pathlib import Path

from rainbow.settings.config import LOG_PREFIX
from rainbow.settings.files import Layer, read_config_file


def presets_folder() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "presets"
    return installed if installed.is_dir() else package.parent / "configs"


@cache
def presets() -> dict[str, Layer]:
    return _read_folder(presets_folder())


@cache
def earlier_presets() -> dict[str, Layer]:
    """By NAME-VERSION. A stored run is named by how it differs from the version that it began with."""
    return _read_folder(presets_folder() / "earlier")


def latest_version(name: str) -> int:
    return int(presets().get(name, {}).get("preset_version", 1))


@cache
def changes_by_kind(name: str) -> dict[str, Layer]:
    """What a preset changes for a kind of task, for memory, or for a log. They are in a folder of the preset's name."""
    return _read_folder(presets_folder() / name) if name in presets() else {}


def preset_settings(name: str, given: Layer) -> Layer:
    """In the version, and for the task, that `given` has. Nothing for an unknown name."""
    values = earlier_presets().get(f"{name}-{given.get('preset_version')}", presets().get(name, {}))
    kinds = [given.get("preset_kind", ""), "memory" if given.get("memory", "none") != "none" else ""]
    kinds += [("log-alone" if given.get("env", "").startswith(LOG_PREFIX) else "log") if given.get("data") else ""]
    return reduce(or_, (changes_by_kind(name).get(kind, {}) for kind in kinds), values)


def _read_folder(folder: Path) -> dict[str, Layer]:
    return {path.stem: read_config_file(path) for path in sorted(folder.glob("*.toml"))}
