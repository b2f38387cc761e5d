"""`--config FILE`. A run's own config.toml is a stored file, so all code that it names must be named again."""

from dataclasses import asdict
from pathlib import Path

from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.settings.files import Layer, read_config_file
from rainbow.settings.parts import how_to_name, named_code


def with_config_file(path: Path | None, flags: Layer) -> list[Layer]:
    """The file's settings, then the flags'."""
    if path is None:
        return [{}, flags]
    layer = asdict(RunFolder(path.parent).read_config()) if _is_stored(path) else read_config_file(path)
    refuse_stored_code(path, layer, flags)
    return [layer, flags]


def refuse_stored_code(path: Path, layer: Layer, flags: Layer) -> None:
    unnamed = {name: value for name, value in named_code(layer).items() if name not in flags}
    if unnamed and _is_stored(path):
        raise BadInput(f"{path} names {', '.join(unnamed.values())}; {how_to_name(unnamed)}")


def _is_stored(path: Path) -> bool:
    folder = RunFolder(path.parent)
    return path == folder.config and folder.holds_run()
