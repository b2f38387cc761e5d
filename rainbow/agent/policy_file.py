"""A policy file: a network's weights, and all that is needed to play with them. Reading one loads no torch."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rainbow.agent.loops import Loops
from rainbow.archive import Arrays, State, read_archive, write_archive
from rainbow.errors import BadInput, DamagedFile
from rainbow.layout import Layout
from rainbow.settings.algorithm import NetworkSettings
from rainbow.settings.config import FIELDS, EnvSettings, EvaluationSettings
from rainbow.settings.files import read_layer
from rainbow.settings.keywords import HIDDEN, with_texts_hidden
from rainbow.settings.names import among, name_key
from rainbow.settings.parts import is_code

POLICY_NAME, DELIVERED_NAME = "policy.safetensors", "delivered.safetensors"
EARLIER_DIGEST = re.compile(r"sha256:[0-9a-f]{16}")  # format version 2 had one for each text of `env_kwargs`
SHIPPED_FOLDER = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class PolicyHeader:
    env: EnvSettings
    network: NetworkSettings
    layout: Layout
    action_names: tuple[str, ...]
    step: int = 0
    eval_epsilon: float = EvaluationSettings.eval_epsilon
    eval_noise: bool = EvaluationSettings.eval_noise
    preset: str = ""
    score: float | None = None  # the mean of an evaluation of this network, if it has had one
    spaces: str = ""  # with --env: its observations' and actions', as JSON
    loops: Loops | None = None  # if its task has any that playing must lead out of
    probe: list[float] | None = None  # with a user's torso or head: its Q-values for some fixed inputs

    @cached_property
    def own_actions(self) -> np.ndarray:
        """Each action as the environment takes it: int64 [actions, ...], or objects if its parts differ in shape."""
        if not self.env.env:
            return np.arange(len(self.action_names))
        actions = [json.loads(name) for name in self.action_names]
        if isinstance(actions[0], str):  # a log's words
            return np.array(actions)
        try:
            return np.array(actions, np.int64)
        except ValueError:
            return np.fromiter(map(tuple, actions), object)


class PolicyFile(NamedTuple):
    header: PolicyHeader
    weights: Arrays  # named as in `Network.state_dict()`


def write_policy_file(path: Path, header: PolicyHeader, weights: Arrays) -> None:
    contents = asdict(header) | {"env": with_texts_hidden(asdict(header.env)), "frame_shape": header.layout.frame_shape}
    write_archive(path, "policy", contents, weights)


def slimmed(weights: Arrays) -> Arrays:
    """A quarter of the size: matrices in half precision, and of each σ only its mean size."""

    def slim(name: str, array: np.ndarray) -> np.ndarray:
        if name.endswith("_sigma"):
            return np.asarray(np.abs(array).mean())
        return array.astype(np.float16) if name.endswith(".weight") and array.ndim > 1 else array

    return {name: slim(name, array) for name, array in weights.items()}


def shipped_agents() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_FOLDER.glob("*.safetensors"))}


def find_policy(path: Path) -> Path:
    """The file that `path` stands for: itself, a run folder's policy, or else a shipped agent of that name."""
    if path.exists() or len(path.parts) != 1 or path.suffix == ".safetensors":
        in_a_run = path / (DELIVERED_NAME if (path / DELIVERED_NAME).exists() else POLICY_NAME)
        return in_a_run if path.is_dir() else path
    agents, wanted = shipped_agents(), re.sub(r"-v\d+$|[\W_]", "", name_key(path.name))
    return next((file for name, file in agents.items() if name.replace("_", "") == wanted), path)


def missing_policy(path: Path) -> DamagedFile:
    is_a_name = len(path.parts) == 1 and path.suffix != ".safetensors"
    agents = f", and is no shipped agent {among(path.name, shipped_agents())}" if is_a_name else ""
    return DamagedFile(f"{path} is missing{agents}")


def read_policy_file(path: Path) -> PolicyFile:
    """`path` is anything that `find_policy` takes."""
    if not (path := find_policy(path)).exists():
        raise missing_policy(path)
    contents, weights = read_archive(path, "policy")
    try:
        contents = _upgraded_header(contents)
        parts: State = {
            "env": EnvSettings(**contents["env"]),
            "network": NetworkSettings(**contents["network"]),
            "layout": Layout.from_json(contents["layout"]),
            "action_names": tuple(contents["action_names"]),
            "loops": contents.get("loops") and Loops(*contents["loops"]),
        }
        header = PolicyHeader(**{name: each for name, each in contents.items() if name != "frame_shape"} | parts)
        named = {setting: getattr(header.network, setting) for setting in ("torso", "head")}
        built_in = {setting: name for setting, name in named.items() if not is_code(name)}
        lacking = [
            f"{each} {name!r}" for each, name in built_in.items() if name not in FIELDS[each].metadata["choices"]
        ]
        _check_values(header)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(f"{path} has a header that this release cannot read: {error}") from error
    if lacking:
        raise BadInput(f"{path} has the {lacking[0]}, which this release lacks: upgrade rainbow-dqn")
    return PolicyFile(header, _at_full_size(upgraded_weights(weights)))


def _at_full_size(weights: Arrays) -> Arrays:
    """The shapes and types that `slimmed` took away."""

    def full(name: str, array: np.ndarray) -> np.ndarray:
        if (
            name.endswith("_sigma")
            and not array.ndim
            and (mean := weights.get(name.removesuffix("_sigma"))) is not None
        ):
            return np.full(mean.shape, array)
        return array.astype(np.float32) if array.dtype == np.float16 else array

    return {name: full(name, array) for name, array in weights.items()}


def upgraded_weights(weights: Arrays) -> Arrays:
    """Format version 1 kept IQN's embedding outside the head, and version 2 bent no input."""
    gains = {
        name: array for name, array in weights.items() if re.fullmatch(r"torso\.([\w.]+\.)?standardise\.gain", name)
    }
    weights = {name.removesuffix("gain") + "bend": np.zeros_like(array) for name, array in gains.items()} | weights
    return {f"q_head.{name}" if name.startswith("embedding.") else name: array for name, array in weights.items()}


def _upgraded_header(contents: State) -> State:
    """Format version 1 has a layout only where it chose how to read an environment, and may have no-ops with --env."""
    env = dict(contents["env"])
    if env.get("env"):
        env.pop("noop_max_frames", None)
        env["env_kwargs"] = EARLIER_DIGEST.sub(HIDDEN, env.get("env_kwargs", ""))
        env |= {} if "layout" in contents else {"observation": "basic"}
    return {"layout": asdict(Layout.plain(tuple(contents["frame_shape"])))} | contents | {"env": env}


def _check_values(header: PolicyHeader) -> None:
    """A header is held to the limits of the flags, since it chooses how much is built."""
    settings = asdict(header.env) | asdict(header.network) | {"eval_epsilon": header.eval_epsilon}
    del settings["torso"], settings["head"]
    for name, value in read_layer(settings).items():
        if isinstance(value, str) != isinstance(settings[name], str):
            raise BadInput(f"{name} is text")
    sides = [side for each in header.layout.inputs for side in each.shape]
    if not (header.action_names and all(isinstance(count, int) and count > 0 for count in [*sides, header.step + 1])):
        raise BadInput("its shapes, actions or step are not counts")
    if not (isinstance(header.preset, str) and isinstance(header.spaces, str)):
        raise BadInput("its preset or spaces are not text")
    if not isinstance(header.score, int | float | None):
        raise BadInput("its score is not a number")
    header.layout.check_size(header.network.history)
