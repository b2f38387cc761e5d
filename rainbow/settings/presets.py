"""The presets that ship with the package."""

from functools import cache
from pathlib import Path

from rainbow.settings.files import Layer, read_config_file


def presets_folder() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "presets"
    return installed if installed.is_dir() else package.parent / "configs"


@cache
def presets() -> dict[str, Layer]:
    return _read_folder(presets_folder())


@cache
def changes_by_kind(name: str) -> dict[str, Layer]:
    """What a preset changes for a kind of observation, or for memory. They are in a folder of the preset's name."""
    return _read_folder(presets_folder() / name) if name in presets() else {}


def preset_settings(name: str, kind: str = "", memory: str = "none") -> Layer:
    """Nothing for an unknown name, as a stored run may come from a preset that this release lacks."""
    changes = changes_by_kind(name)
    return presets().get(name, {}) | changes.get(kind, {}) | (changes.get("memory", {}) if memory != "none" else {})


def _read_folder(folder: Path) -> dict[str, Layer]:
    return {path.stem: read_config_file(path) for path in sorted(folder.glob("*.toml"))}
