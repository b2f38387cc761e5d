"""From what a user asked for to the settings of a run, and its folder."""

import os
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from rainbow.agent.policy_file import find_policy, missing_policy, read_policy_file
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import BadInput
from rainbow.runs.fitting import FITTED, episode_cap, fitted_settings
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import FIELDS, READING, Config, EnvSettings
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer, read_config_file
from rainbow.settings.idle import why_idle
from rainbow.settings.ingredients import check_ingredients
from rainbow.settings.needs import Task
from rainbow.settings.parts import how_to_name, is_code, named_code
from rainbow.settings.presets import latest_version
from rainbow.settings.resolve import chosen_settings, merge, off_preset, preset_name, to_config
from rainbow.settings.stored import is_whole
from rainbow.settings.variants import variant_name

DEFAULT_RUNS = Path("results/runs")
_LONGEST_FOLDER_NAME = 255  # bytes, on the usual file systems


class Request(NamedTuple):
    config: Config
    run_dir: Path
    source: EnvSource  # for its factory, and for what it has found out; its settings may be any
    layers: tuple[Layer, ...] = ()  # what the user gave
    chosen: frozenset[str] = frozenset()  # the settings that are the user's choice, and not the preset's

    @property
    def minutes(self) -> float | None:
        return merge(*self.layers).get("minutes")

    @property
    def leaves_evaluation_open(self) -> bool:
        """Whether the user gave no length for the evaluations."""
        return not merge(*self.layers).keys() & {"eval_episodes", "eval_frames", "final_eval_episodes"}

    def typed_settings(self) -> dict[str, int]:
        """The settings that this command moves off the preset's values, each with the last layer that gives it."""
        last = {name: index for index, layer in enumerate(self.layers) for name in layer}
        chosen = off_preset(self.config) & last.keys()
        return {name: last[name] for name in sorted(chosen) if not is_whole(self.layers[last[name]])}

    def idle(self, task: Task) -> dict[str, str]:
        """Those of them that cannot act, and why. A later layer, such as an ablation, may switch an earlier one off."""
        config, folder, reasons = self.config, RunFolder(self.run_dir), {}
        basis = {name: getattr(config, name) for name in ("preset", "preset_version", "preset_kind", "game", "env")}
        for name, index in self.typed_settings().items():
            if not (reason := why_idle(name, config, task)):
                continue
            before_later_layers = _as_given(*self.layers[: index + 1], basis) if self.layers[index + 1 :] else config
            is_stored = folder.has_begun() and getattr(folder.read_config(), name) == getattr(config, name)
            if why_idle(name, before_later_layers, task) and not is_stored:
                reasons[name] = reason
        return reasons


def resolve(*layers: Layer, factory: EnvFactory | None = None) -> Request:
    """The defaults, the preset and then `layers`, each over those before it. A run under way has its own settings."""
    given, source = merge(*layers), EnvSource(EnvSettings(), factory)
    run_dir = Path(given["run_dir"]).expanduser() if given.get("run_dir") else None
    if run_dir and (stored := _run_to_continue(RunFolder(_checked_path(run_dir)), given)):
        config = to_config({"game": stored.game}, *layers)  # the game says how long a frame is
        return _with_stored_settings(Request(config, run_dir, source, layers), stored, is_bare=True)
    run_dir = run_dir or DEFAULT_RUNS / run_name(new_config(source, *layers))
    return settle(Request(new_config(source, begun_version([run_dir], given), *layers), run_dir, source, layers))


def new_config(source: EnvSource, *layers: Layer) -> Config:
    """What the layers ask of a new run, fitted to its environment. `settle` checks it."""
    inherited = _inherited(merge(*layers))
    return to_config(fitted_settings(to_config(inherited, *layers), source), inherited, *layers)


def begun_version(folders: Iterable[Path], given: Layer) -> Layer:
    """A layer that keeps a preset at the version with which a run of `folders` has begun."""
    preset = preset_name(given)
    if latest_version(preset) > 1:
        for folder in (RunFolder(_checked_path(each)) for each in folders):
            if folder.has_begun() and (stored := folder.read_config()).preset == preset:
                return {"preset_version": min(stored.preset_version, latest_version(preset))}
    return {}


def settle(request: Request) -> Request:
    """The checked request. If its run has begun, what the user leaves to the preset is as the run began."""
    folder = RunFolder(_checked_path(request.run_dir))
    if folder.has_begun():
        return _with_stored_settings(request, folder.read_config(), is_bare=False)
    given = merge(*request.layers).keys()
    if "max_episode_frames" not in given:  # only for a new run, as this may play thousands of steps
        cap = episode_cap(request.config, request.source)
        request = request._replace(config=replace(request.config, max_episode_frames=cap))
    chosen = (chosen_settings(request.config) - (set(FITTED) - given)) | ({"preset", "preset_version"} & given)
    return _checked(request._replace(chosen=frozenset(chosen)))


def with_config_file(path: Path | None, flags: Layer) -> list[Layer]:
    """The file's settings, then the flags'."""
    if path is None:
        return [{}, flags]
    layer = asdict(RunFolder(path.parent).read_config()) if _is_stored(path) else read_config_file(path)
    refuse_stored_code(path, layer, flags)
    return [layer, flags]


def refuse_stored_code(path: Path, layer: Layer, flags: Layer) -> None:
    """A run's own config.toml is a stored file, so all code that it names must be named again in the flags."""
    unnamed = {name: value for name, value in named_code(layer).items() if name not in flags}
    if unnamed and _is_stored(path):
        raise BadInput(f"{path} names {', '.join(unnamed.values())}; {how_to_name(unnamed)}")


def check_origin(config: Config) -> None:
    if config.init_from and not (file := find_policy(Path(config.init_from))).exists():
        raise missing_policy(file)


def run_name(config: Config) -> Path:
    return Path(safe_name(config.task)) / f"{config.preset}-{safe_name(variant_name(config))}-seed{config.seed}"


def safe_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".") or "_"


def _as_given(*layers: Layer) -> Config:
    return to_config(_inherited(merge(*layers)), *layers)


def _is_stored(path: Path) -> bool:
    folder = RunFolder(path.parent)
    return path == folder.config and folder.holds_run()


def _checked_path(path: Path) -> Path:
    if too_long := [part for part in path.parts if len(os.fsencode(part)) > _LONGEST_FOLDER_NAME]:
        raise BadInput(
            f"the folder name {too_long[0]:.40}… is over the limit of {_LONGEST_FOLDER_NAME} bytes; "
            "shorten it, or the label in it"
        )
    return path


def _checked(request: Request) -> Request:
    request.config.check()
    check_ingredients(request.config)
    return request


def _run_to_continue(folder: RunFolder, given: Layer) -> Config | None:
    """The folder's settings, if the command describes no run of its own: it names no task, or little but code."""
    if not (folder.holds_run() and folder.config.exists()):
        return None
    stored = folder.read_config()
    code = named_code(asdict(stored))
    may_change = {
        "run_dir",
        "frames",
        "minutes",
        *(name for name, each in FIELDS.items() if each.metadata["resumable"]),
    }
    may_change.remove("preset")
    describes_a_run = given.get("game") or (given.get("env") and given.keys() - {"game", *code} - may_change)
    if describes_a_run or given.get("preset", stored.preset) != stored.preset:
        return None
    refuse_stored_code(folder.config, asdict(stored), given)
    return stored


def _with_stored_settings(request: Request, stored: Config, is_bare: bool) -> Request:
    """A command that describes a run must repeat what the user chose for it, or it would pass for another run.

    A bare one need not. The length is the run's own unless the command gives one.
    """
    config, given = request.config, merge(*request.layers)
    record = RunFolder(request.run_dir).read_record() or {}
    chosen = set(record["moved"] if record.get("moved") is not None else off_preset(stored))
    to_repeat = set() if is_bare else chosen if config.preset == stored.preset else set(FIELDS)
    named = given.keys() | ({"steps"} if "frames" in given else set())
    # Whatever run.json says, no code is taken from a stored file.
    own = FIELDS.keys() - named - (to_repeat - {"steps"}) - named_code(asdict(stored)).keys()
    config = replace(config, **{name: getattr(stored, name) for name in own})
    if (stored.observation, config.observation) == ("basic", "auto"):  # which is what auto meant when the run began
        config = replace(config, observation="basic")
    if not config.schedule_steps and (stored.schedule_steps or config.steps > stored.steps):
        config = replace(config, schedule_steps=stored.scheduled_steps)
    chosen |= {name for name in FIELDS if getattr(config, name) != getattr(stored, name)}
    return _checked(request._replace(config=config, chosen=frozenset(chosen)))


def _inherited(given: Layer) -> Layer:
    """The settings that come with the weights of `init_from`. A run under way no longer needs that file."""
    origin = given.get("init_from")
    if not origin or not find_policy(Path(origin)).exists():
        return {}
    header = read_policy_file(Path(origin)).header
    inherited = asdict(header.network) | {name: getattr(header.env, name) for name in READING}
    own = header.network.own_parts
    if unnamed := {setting: name for setting, name in own.items() if not is_code(given.get(setting, ""))}:
        made_with = " and ".join(f"the {setting} {name}" for setting, name in unnamed.items())
        raise BadInput(f"{origin} was made with {made_with}; {how_to_name(unnamed)}")
    for setting in own:  # any name will do, as the weights show whether its code fits
        del inherited[setting]
    for name, value in inherited.items():
        if given.get(name, value) != value:
            raise BadInput(f"{origin} was made with {flag_name(name)} = {value}, not {given[name]}")
    return inherited
