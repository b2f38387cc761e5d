"""Stacking the preset, a config file and flags into one `Config`, and naming its run folder."""

import re
from dataclasses import asdict
from pathlib import Path

from rainbow.agent.policy_file import read_policy_file
from rainbow.config import Config
from rainbow.envs.games import find_game, implied_sticky_actions
from rainbow.errors import BadInput, suggestion
from rainbow.settings.files import Layer, read_config_file
from rainbow.settings.values import flag_name

DEFAULT_RUNS = Path("results/runs")


def presets_folder() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "presets"
    return installed if installed.is_dir() else package.parent / "configs"


def resolve(*layers: Layer) -> tuple[Config, Path]:
    """The settings and run folder from the preset and then `layers`, each overriding those before it."""
    chosen: Layer = {}
    for layer in layers:
        _override(chosen, layer)
    preset = flag_name(chosen.pop("preset", Config.preset).lower())
    run_dir = chosen.pop("run_dir", "")
    values = _preset(preset) | _inherited(chosen) | chosen
    if frames := values.pop("frames", None):
        frames_per_step = Config(**values).frames_per_step
        if frames % frames_per_step:
            raise BadInput(f"frames must be a multiple of {frames_per_step}, the frames in one step, not {frames}")
        values["steps"] = frames // frames_per_step
    config = Config(**values, preset=preset)
    config.check()
    return config, Path(run_dir).expanduser() if run_dir else DEFAULT_RUNS / run_name(config)


def run_name(config: Config) -> Path:
    return Path(safe_name(config.task)) / f"{config.preset}-{safe_name(config.variant)}-seed{config.seed}"


def safe_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".") or "_"


def _override(chosen: Layer, layer: Layer) -> None:
    """Lay `layer` over `chosen`, along with what its settings imply for those that it leaves unsaid."""
    if "frames" in layer and "steps" in layer:
        raise BadInput("give either steps or frames, not both")
    if "steps" in layer:
        chosen.pop("frames", None)
    if "eval_episodes" in layer:
        chosen.update(eval_frames=0, final_eval_episodes=0)
    if layer.get("eval_frames"):
        chosen.update(final_eval_episodes=0)
    if layer.get("pal"):
        chosen.update(priority=False, distributional=False)
    if layer.get("env"):
        chosen.update(game="")
    if game := layer.get("game"):
        chosen.update(env="")
        if sticky_actions := implied_sticky_actions(game):
            chosen.update(sticky_actions=sticky_actions)
        layer = layer | {"game": find_game(game)}
    chosen.update(layer)


def _preset(name: str) -> Layer:
    paths = {path.stem: path for path in sorted(presets_folder().glob("*.toml"))}
    if name not in paths:
        raise BadInput(f"unknown preset {name!r} (there are {', '.join(paths)}){suggestion(name, paths)}")
    return read_config_file(paths[name])


def _inherited(chosen: Layer) -> Layer:
    """The settings that come with the weights of `init_from`. A run under way no longer needs that file."""
    if not chosen.get("init_from") or not Path(chosen["init_from"]).exists():
        return {}
    header = read_policy_file(Path(chosen["init_from"])).header
    inherited = asdict(header.network) | {"preprocessing": header.env.preprocessing}
    for name, value in inherited.items():
        if chosen.get(name, value) != value:
            raise BadInput(f"{chosen['init_from']} was made with {flag_name(name)} = {value}, not {chosen[name]}")
    return inherited
