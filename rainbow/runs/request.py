"""From what a user asked for to the settings of a run, and its folder."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from rainbow.agent.policy_file import read_policy_file
from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import PARTS, READING, Config, flag_name
from rainbow.settings.files import Layer, read_config_file
from rainbow.settings.parts import how_to_name, is_code
from rainbow.settings.resolve import merge, to_config
from rainbow.settings.variants import variant_name

DEFAULT_RUNS = Path("results/runs")


class Request(NamedTuple):
    config: Config
    run_dir: Path


def resolve(*layers: Layer) -> Request:
    """From the preset and then `layers`, each overriding those before it."""
    chosen = merge(*layers)
    run_dir = chosen.pop("run_dir", "")
    config = to_config(_inherited(chosen) | chosen)
    return Request(config, Path(run_dir).expanduser() if run_dir else DEFAULT_RUNS / run_name(config))


def with_config_file(path: Path | None, flags: Layer) -> list[Layer]:
    """The file's settings, then the flags'."""
    if path is None:
        return [{}, flags]
    layer = read_config_file(path)
    refuse_stored_code(path, layer, flags)
    return [layer, flags]


def refuse_stored_code(path: Path, layer: Layer, flags: Layer) -> None:
    """A run's own config.toml is a stored file, so each part that it names must be named again in the flags."""
    folder = RunFolder(path.parent)
    unnamed = {name: layer[name] for name in (*PARTS, "wrappers") if is_code(layer.get(name, "")) and name not in flags}
    if unnamed and path == folder.config and folder.holds_run():
        raise BadInput(f"{path} names {', '.join(unnamed.values())}; {how_to_name(unnamed)}")


def run_name(config: Config) -> Path:
    return Path(_safe_name(config.task)) / f"{config.preset}-{_safe_name(variant_name(config))}-seed{config.seed}"


def _safe_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".") or "_"


def _inherited(chosen: Layer) -> Layer:
    """The settings that come with the weights of `init_from`. A run under way no longer needs that file."""
    origin = chosen.get("init_from")
    if not origin or not Path(origin).exists():
        return {}
    header = read_policy_file(Path(origin)).header
    inherited = asdict(header.network) | {name: getattr(header.env, name) for name in READING}
    if is_code(header.network.torso):
        torso = inherited.pop("torso")  # any name will do, as the weights show whether its code fits
        if not is_code(chosen.get("torso", "")):
            raise BadInput(f"{origin} was made with the torso {torso}; {how_to_name({'torso': torso})}")
    for name, value in inherited.items():
        if chosen.get(name, value) != value:
            raise BadInput(f"{origin} was made with {flag_name(name)} = {value}, not {chosen[name]}")
    return inherited
