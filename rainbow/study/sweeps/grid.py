"""What a sweep is made of: games × variants × seeds, from flags and a TOML file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from rainbow.digests import shortened
from rainbow.envs.published import published_scores
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.runs.naming import run_name, safe_name
from rainbow.runs.request import Request, begun_version, new_config, settle
from rainbow.runs.upgrades import earlier_digests
from rainbow.settings.config import SWITCHES, Config, EnvSettings
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer, TomlFile, read_layer
from rainbow.settings.ingredients import WITHOUT
from rainbow.settings.keywords import hidden
from rainbow.settings.layers import merge
from rainbow.settings.names import among, name_key, variant_key
from rainbow.settings.presets import presets_folder
from rainbow.settings.resolve import preset_name
from rainbow.settings.values import field_name, read_count, read_setting
from rainbow.settings.variants import LONGEST_NAME, variant_name
from rainbow.study.sweeps.axes import point_name

VARIANTS: dict[str, Layer] = {
    "full": {},
    **{f"no-{flag_name(switch)}": {switch: False} for switch in SWITCHES},
    "kl-priority": {"priority_signal": "kl"},
    "dqn": dict.fromkeys(SWITCHES, False),
    "pal": {"pal": True},
}
MOST_RUNS = 100_000  # in a sweep, and in a comparison
_DEFAULTS = {"keep_replay": False}  # the replays of many runs would fill a disk
_SET_BY_THE_GRID = ("game", "env", "seed", "label", "run_dir")
_ONE_FOR_ALL = "minutes are for the whole sweep, whose runs must have one length to be compared"


@dataclass(frozen=True)
class Job:
    config: Config
    path: Path  # of its run folder, within the sweep's
    request: Request = field(compare=False)


@dataclass
class Grid:
    games: list[str] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    seeds: int = 1
    overrides: dict[str, Layer] = field(default_factory=dict)
    settings: list[Layer] = field(default_factory=list)  # each overrides those before it
    envs: list[str] = field(default_factory=list)
    axes: dict[str, list[Any]] = field(default_factory=dict)  # the [grid] table: each setting's values

    def jobs(self, out: Path = Path()) -> list[Job]:
        """Seed by seed and game by game, with the variants side by side, so that a part is already comparable."""
        variants = self._variant_layers()
        tasks = [{"game": game} for game in self._expanded_games()] + [{"env": env} for env in self.envs]
        count = max(1, len(tasks)) * len(variants) * math.prod(map(len, self.axes.values())) * self.seeds
        if count > MOST_RUNS:
            raise BadInput(f"this sweep has {count:,} runs, and the limit is {MOST_RUNS:,}")
        variants = self._crossed_with_the_axes(variants, out)
        source = EnvSource(EnvSettings())
        firsts = []  # each task and variant, with its first seed
        for task in tasks or [{}]:
            for name, layer in variants.items():
                layers = (_DEFAULTS, *self.settings, task, layer)
                version = begun_version(out.glob(f"*/{safe_name(preset_name(merge(*layers)))}-*"), merge(*layers))
                config = new_config(source, version, *layers)
                firsts.append((config if variant_name(config) == name else replace(config, label=name), layers))
        by_path: dict[Path, Request] = {}
        for offset, (first, layers) in product(range(self.seeds), firsts):
            config = replace(first, seed=first.seed + offset)
            own = {"seed": config.seed, "label": config.label}
            request = Request(config, out / run_name(config), source, (own, *layers))
            if by_path.setdefault(run_name(config), request).config != config:
                raise BadInput(f"two different runs would share the folder {run_name(config)}; rename or drop one")
        settled = {path: settle(request) for path, request in by_path.items()}
        return [Job(request.config, path, request) for path, request in settled.items()]

    def _crossed_with_the_axes(self, variants: dict[str, Layer], out: Path) -> dict[str, Layer]:
        if any("minutes" in each for each in (self.axes, *variants.values())):
            raise BadInput(_ONE_FOR_ALL)
        if not self.axes:
            return variants
        for name, layer in variants.items():
            if both := sorted(layer.keys() & self.axes.keys()):
                raise BadInput(f"both the variant {name} and [grid] set {flag_name(both[0])}")
        points = [dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())]
        label = partial(_point_label, keywords=self.axes.get("env_kwargs", []), out=out)
        return {label(name, point): layer | point for name, layer in variants.items() for point in points}

    def _expanded_games(self) -> list[str]:
        published = published_scores()
        suites = {
            "atari57": list(published),
            "atari100k": [game for game, scores in published.items() if scores.data_efficient_100k is not None],
        }
        return [game for name in self.games for game in suites.get(name.lower(), [name])]

    def _variant_layers(self) -> dict[str, Layer]:
        ablations = {f"no-{name}": layer for name, layer in WITHOUT.items()}
        known = VARIANTS | ablations | self.overrides  # a user's own variant may have an ablation's name
        spellings = {variant_key(name): name for name in known} | {"no_prior": "no-priority"}
        layers = {}
        for spelling in self.variants or ["full", *self.overrides]:
            if (name := spellings.get(variant_key(spelling))) is None:
                raise BadInput(f"unknown variant {spelling!r} {among(spelling, known)}")
            layers[name] = known[name]
        return layers


def _point_label(variant: str, point: Layer, keywords: list[str], out: Path) -> str:
    """The texts of `env_kwargs` go by their place among the grid's `keywords`, unless the sweep began with digests."""
    given = point.get("env_kwargs")
    spellings = [hidden(given, f"text {keywords.index(given) + 1}"), earlier_digests(given)] if given else []
    points = [point | {"env_kwargs": each} for each in spellings] or [point]
    label, *earlier = (shortened(point_name(variant, each), LONGEST_NAME) for each in points)
    return next((each for each in earlier if any(out.glob(f"*/*-{safe_name(each)}-seed*"))), label)


def read_sweep_file(path: Path) -> Grid:
    """`path` may also name one of the sweeps that ship with the package."""
    shipped = {each.stem: each for each in (presets_folder() / "sweeps").glob("*.toml")}
    file = TomlFile(path if path.is_file() else shipped.get(str(path), path))
    grid, settings = Grid(), {}
    for key, value in file.table.items():
        name, place = field_name(key), file.locate(key)
        if name in ("games", "envs", "variants"):
            setattr(grid, name, _located(place, partial(_read_names, name, value)))
        elif name == "seeds":
            grid.seeds = _located(place, partial(read_count, "seeds", value, least=1))
        elif name == "overrides":
            grid.overrides = _read_overrides(file, value, place)
        elif name == "grid":
            grid.axes = _read_axes(file, value, place)
        else:
            settings[key] = value
    grid.settings = [read_layer(settings, file.locate)]
    return grid


def _read_names(key: str, value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        own = "; a variant of your own is an [overrides.NAME] table" if key == "variants" else ""
        raise BadInput(f'{key} must be a list of names, such as ["a", "b"]{own}')
    return [name.strip() for name in names]


def _read_overrides(file: TomlFile, tables: object, place: str) -> dict[str, Layer]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise BadInput(f"{place}: each override is a table of settings that starts with [overrides.NAME]")
    overrides: dict[str, Layer] = {}
    first_names: dict[str, str] = {}
    for name, table in tables.items():
        overrides[name] = read_layer(table, partial(file.locate, section=name))
        if (first := first_names.setdefault(name_key(name), name)) != name:
            raise BadInput(f"{file.locate(name)}: {name!a} and {first!a} would count as one variant; rename one")
        if not name_key(name) or flag_name(variant_key(name)) in VARIANTS:
            raise BadInput(f"{file.locate(name)}: {name!r} is empty or a built-in variant; choose another name")
        if fixed := [flag_name(key) for key in _SET_BY_THE_GRID if key in overrides[name]]:
            raise BadInput(f"{file.locate(name)}: a variant cannot set {fixed[0]}")
    return overrides


def _read_axes(file: TomlFile, table: object, place: str) -> dict[str, list[Any]]:
    if not isinstance(table, dict) or not table:
        raise BadInput(f"{place}: [grid] is a table of lists, such as n_step = [3, 5]")
    axes = {}
    for key, raw_values in table.items():
        place = file.locate(key, section="grid")
        if not isinstance(raw_values, list) or not raw_values:
            raise BadInput(f"{place}: {key} must be a list in [grid]; a setting for every run goes above that table")
        names, values = zip(*(_located(place, partial(read_setting, key, raw)) for raw in raw_values), strict=True)
        if names[0] in _SET_BY_THE_GRID:
            raise BadInput(f"{place}: [grid] cannot set {key}; a sweep has games, envs and seeds for that")
        if names[0] in axes or len(set(values)) < len(values):
            raise BadInput(f"{place}: [grid] has {key}, or one of its values, twice")
        axes[names[0]] = list(values)
    return axes


def _located(place: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
