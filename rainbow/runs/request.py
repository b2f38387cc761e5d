"""From what a user asked for to the settings of a run, and its folder.

A new run has, each over those before it: the defaults, the preset, what fits its task, a file, and the flags.
A run that has begun has its own settings, whole, under those that the command gives.
"""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from rainbow.envs import meter
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.runs.config_files import refuse_stored_code
from rainbow.runs.fitting import FITTED, episode_cap, fitted_settings, inherited_settings, task_of_a_log
from rainbow.runs.folder import RunFolder
from rainbow.runs.naming import DEFAULT_RUNS, checked_path, run_name
from rainbow.settings.config import FIELDS, Config, EnvSettings
from rainbow.settings.files import Layer
from rainbow.settings.ingredients import check_ingredients
from rainbow.settings.layers import merge
from rainbow.settings.parts import named_code
from rainbow.settings.presets import latest_version
from rainbow.settings.resolve import chosen_settings, off_preset, preset_name, to_config

_MAY_CHANGE = {"run_dir", "frames", "minutes"} | {name for name, each in FIELDS.items() if each.metadata["resumable"]}


class Request(NamedTuple):
    config: Config
    run_dir: Path
    source: EnvSource  # for its factory, and for what it has found out; its settings may be any
    layers: tuple[Layer, ...] = ()  # what the user gave
    chosen: frozenset[str] = frozenset()  # the settings that are the user's choice, and not the preset's
    metered_from: int = 0  # the meter of simulator steps, before any was taken for this request

    @property
    def given(self) -> Layer:
        return merge(*self.layers)

    @property
    def minutes(self) -> float | None:
        return self.given.get("minutes")

    @property
    def leaves_evaluation_open(self) -> bool:
        """Whether the user gave no length for the evaluations."""
        return not self.given.keys() & {"eval_episodes", "eval_frames", "final_eval_episodes"}


def resolve(*layers: Layer, factory: EnvFactory | None = None) -> Request:
    metered_from = meter.steps
    return _resolve(layers, EnvSource(EnvSettings(), factory))._replace(metered_from=metered_from)


def _resolve(layers: tuple[Layer, ...], source: EnvSource) -> Request:
    given = merge(*layers)
    if not given.get("run_dir"):
        run_dir = DEFAULT_RUNS / run_name(new_config(source, *layers))
    elif _only_points_at(folder := RunFolder(run_dir := checked_path(Path(given["run_dir"]).expanduser())), given):
        stored = folder.read_config()
        refuse_stored_code(folder.config, asdict(stored), given)
        asked = to_config({"game": stored.game}, *layers)  # the game says how long a frame is
        return _checked(_begun(Request(asked, run_dir, source, layers), must_repeat_choices=False))
    return settle(Request(new_config(source, begun_version([run_dir], given), *layers), run_dir, source, layers))


def new_config(source: EnvSource, *layers: Layer) -> Config:
    """What the layers ask of a new run."""
    given = merge(*layers)
    layers = task_of_a_log(given), inherited_settings(given), *layers
    return to_config(fitted_settings(to_config(*layers), source, given), *layers)


def begun_version(folders: Iterable[Path], given: Layer) -> Layer:
    """A layer that keeps a preset at the version with which a run of `folders` has begun."""
    preset = preset_name(given)
    for folder in (RunFolder(checked_path(each)) for each in folders if latest_version(preset) > 1):
        if folder.has_begun() and (stored := folder.read_config()).preset == preset:
            return {"preset_version": min(stored.preset_version, latest_version(preset))}
    return {}


def settle(request: Request) -> Request:
    """From the `new_config` of a request to its checked settings."""
    has_begun = RunFolder(checked_path(request.run_dir)).has_begun()
    return _checked(_begun(request, must_repeat_choices=True) if has_begun else _new(request))


def _new(request: Request) -> Request:
    config, given = request.config, request.given.keys()
    if "max_episode_frames" not in given:  # only now, as this may play thousands of steps
        config = replace(config, max_episode_frames=episode_cap(config, request.source))
    chosen = (chosen_settings(config) - (FITTED - given)) | ({"preset", "preset_version"} & given)
    return request._replace(config=config, chosen=frozenset(chosen))


def _begun(request: Request, must_repeat_choices: bool) -> Request:
    """Whatever differs from the stored settings is for `run_state` to allow or refuse."""
    folder, asked, given = RunFolder(request.run_dir), request.config, request.given
    stored, recorded = folder.read_config(), (folder.read_record() or {}).get("moved")
    chosen = off_preset(stored) if recorded is None else set(recorded)

    said = given.keys() | ({"steps"} if "frames" in given else set())
    said |= named_code(asdict(stored)).keys()  # no code is ever taken from a stored file
    if must_repeat_choices:  # or a command for another run would pass for this one
        said |= (chosen if asked.preset == stored.preset else FIELDS.keys()) - {"steps"}
    if (stored.observation, asked.observation) == ("basic", "auto"):  # which is what auto meant when the run began
        said.discard("observation")
    config = replace(stored, **{name: getattr(asked, name) for name in said & FIELDS.keys()})

    if not config.schedule_steps and (stored.schedule_steps or config.steps > stored.steps):  # an extension
        config = replace(config, schedule_steps=stored.scheduled_steps)
    chosen |= {name for name in FIELDS if getattr(config, name) != getattr(stored, name)}
    return request._replace(config=config, chosen=frozenset(chosen))


def _only_points_at(folder: RunFolder, given: Layer) -> bool:
    """Whether the command describes no run of its own: it names no task, or little but the stored run's code."""
    if not (folder.holds_run() and folder.config.exists()):
        return False
    stored = folder.read_config()
    described = given.keys() - {"game", *named_code(asdict(stored))} - (_MAY_CHANGE - {"preset"})
    names_a_task = given.get("game") or (given.get("env") and described)
    return not names_a_task and given.get("preset", stored.preset) == stored.preset


def _checked(request: Request) -> Request:
    request.config.check()
    check_ingredients(request.config)
    return request
