"""A policy file: a network's weights, and all that is needed to play with them. Reading one loads no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from rainbow.archive import Arrays, State, read_archive, write_archive
from rainbow.errors import BadInput, DamagedFile
from rainbow.layout import Layout
from rainbow.settings.algorithm import NetworkSettings
from rainbow.settings.config import FIELDS, EnvSettings, EvaluationSettings
from rainbow.settings.files import read_layer
from rainbow.settings.keywords import with_digests
from rainbow.settings.parts import is_code
from rainbow.settings.stored import to_store

POLICY_NAME = "policy.safetensors"


@dataclass(frozen=True)
class PolicyHeader:
    env: EnvSettings
    network: NetworkSettings
    layout: Layout
    action_names: tuple[str, ...]
    step: int = 0
    eval_epsilon: float = EvaluationSettings.eval_epsilon
    eval_noise: bool = EvaluationSettings.eval_noise
    first_release: bool = False  # it stored no layout, and read an environment in its own way

    @property
    def first_action(self) -> int:
        """The environment's own number for the first action."""
        return int(self.action_names[0]) if self.env.env else 0


class PolicyFile(NamedTuple):
    header: PolicyHeader
    weights: Arrays  # named as in `Network.state_dict()`


def write_policy_file(path: Path, header: PolicyHeader, weights: Arrays) -> None:
    contents = asdict(header)
    contents |= {group: with_digests(to_store(contents[group])) for group in ("env", "network")}
    contents["frame_shape"] = header.layout.frame_shape
    if contents.pop("first_release") or header.env.game:
        del contents["layout"]
    write_archive(path, "policy", contents, weights)


def read_policy_file(path: Path) -> PolicyFile:
    """`path` is the file, or a run folder, which stands for its latest policy."""
    path = path / POLICY_NAME if path.is_dir() else path
    contents, weights = read_archive(path, "policy")
    try:
        env, frame_shape = EnvSettings(**contents["env"]), tuple(contents.pop("frame_shape"))
        parts: State = {
            "env": env,
            "network": NetworkSettings(**contents["network"]),
            "layout": Layout.from_json(contents["layout"]) if "layout" in contents else Layout.plain(frame_shape),
            "first_release": "layout" not in contents and not env.game,
            "action_names": tuple(contents["action_names"]),
        }
        header = PolicyHeader(**contents | parts)
        torso = header.network.torso
        lacks_torso = not is_code(torso) and torso not in FIELDS["torso"].metadata["choices"]
        _check_values(header)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(f"{path} has a header that this release cannot read: {error}") from error
    if lacks_torso:
        raise BadInput(f"{path} has the torso {torso!r}, which this release lacks: upgrade rainbow-dqn")
    return PolicyFile(header, weights)


def _check_values(header: PolicyHeader) -> None:
    """A header is held to the limits of the flags, since it chooses how much is built."""
    settings = asdict(header.env) | asdict(header.network) | {"eval_epsilon": header.eval_epsilon}
    del settings["torso"]
    for name, value in read_layer(settings).items():
        if isinstance(value, str) != isinstance(settings[name], str):
            raise BadInput(f"{name} is text")
    sides = [side for each in header.layout.inputs for side in each.shape]
    if not (header.action_names and all(isinstance(count, int) and count > 0 for count in [*sides, header.step + 1])):
        raise BadInput("its shapes, actions or step are not counts")
    header.layout.check_size(header.network.history)
