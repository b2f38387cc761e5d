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
    return {path.stem: read_config_file(path) for path in sorted(presets_folder().glob("*.toml"))}


def preset_settings(name: str) -> Layer:
    """Nothing for an unknown name, as a stored run may come from a preset that this release lacks."""
    return presets().get(name, {})
