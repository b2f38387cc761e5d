"""A policy file: a network's weights, and all that is needed to play with them. Reading one loads no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from rainbow.archive import Arrays, State, read_archive, write_archive
from rainbow.config import EnvSettings, EvaluationSettings, NetworkSettings
from rainbow.errors import DamagedFile

POLICY_NAME = "policy.safetensors"


@dataclass(frozen=True)
class PolicyHeader:
    env: EnvSettings
    network: NetworkSettings
    frame_shape: tuple[int, ...]
    action_names: tuple[str, ...]
    step: int = 0
    eval_epsilon: float = EvaluationSettings.eval_epsilon
    eval_noise: bool = EvaluationSettings.eval_noise


class PolicyFile(NamedTuple):
    header: PolicyHeader
    weights: Arrays  # named as in `Network.state_dict()`


def write_policy_file(path: Path, header: PolicyHeader, weights: Arrays) -> None:
    write_archive(path, "policy", asdict(header), weights)


def read_policy_file(path: Path) -> PolicyFile:
    """`path` is the file, or a run folder, which stands for its latest policy."""
    path = path / POLICY_NAME if path.is_dir() else path
    contents, weights = read_archive(path, "policy")
    try:
        parts: State = {
            "env": EnvSettings(**contents["env"]),
            "network": NetworkSettings(**contents["network"]),
            "frame_shape": tuple(contents["frame_shape"]),
            "action_names": tuple(contents["action_names"]),
        }
        return PolicyFile(PolicyHeader(**contents | parts), weights)
    except (KeyError, TypeError) as error:
        raise DamagedFile(f"{path} has a header that this release cannot read: {error}") from error
