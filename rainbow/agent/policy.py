"""A network that plays: NumPy in, NumPy out."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from rainbow.agent.network import Network
from rainbow.agent.policy_file import PolicyHeader, read_policy_file, write_policy_file
from rainbow.agent.weights import copy_arrays, to_arrays
from rainbow.errors import BadInput
from rainbow.settings.parts import Part, how_to_name, is_code


class Policy:
    """Stacks are [N, history, *frame_shape], oldest frame first: uint8 for images, floats for vectors."""

    def __init__(self, network: Network, header: PolicyHeader) -> None:
        self.network = network
        self.header = header

    def q_values(self, stacks: ArrayLike) -> np.ndarray:
        """float32 [N, actions], with the noise off."""
        return self.network.q_values(self._outputs(stacks)).cpu().numpy()

    def act(self, stacks: ArrayLike) -> np.ndarray:
        """int64 [N]: the actions with the highest Q-values."""
        return self.q_values(stacks).argmax(1)

    # The rest is for the package's own commands, and is not public.

    @property
    def device(self) -> torch.device:
        return self.network.support.device

    def save(self, path: Path) -> None:
        write_policy_file(path, self.header, to_arrays(self.network.state_dict()))

    def act_with_noise(self, stacks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        noise = torch.from_numpy(generator.standard_normal(self.network.noise_length, np.float32))
        outputs = self._outputs(stacks, noise.to(self.device))
        return self.network.q_values(outputs).argmax(1).cpu().numpy()

    def distributions(self, stacks: np.ndarray) -> np.ndarray:
        """[N, actions, atoms]"""
        return self._outputs(stacks).softmax(-1).cpu().numpy()

    @torch.no_grad()
    def _outputs(self, stacks: ArrayLike, noise: torch.Tensor | None = None) -> torch.Tensor:
        network, array = self.network, np.asarray(stacks)
        if array.shape[1:] != network.input_shape:
            raise ValueError(f"stacks must have the shape [N, {str(network.input_shape)[1:-1]}], not {array.shape}")
        if network.reads_images and array.dtype != np.uint8:
            raise ValueError(f"images must be uint8, from 0 to 255, not {array.dtype}")
        array = np.require(array, np.uint8 if network.reads_images else np.float32, ["C", "W"])
        return network(torch.from_numpy(array).to(self.device), noise)


def read_policy(path: Path, device: torch.device, torso: Part | None = None) -> Policy:
    """`torso` is the user's code, if the file names one. Any name will do, as the weights show whether it fits."""
    header, weights = read_policy_file(path)
    settings = header.network
    if is_code(settings.torso) and not torso:
        raise BadInput(f"{path} was made with the torso {settings.torso}; {how_to_name({'torso': settings.torso})}")
    if torso and not is_code(settings.torso):
        raise BadInput(f"{path} has the built-in torso {settings.torso}, not {torso.name}; leave the torso out")
    if torso:
        settings = replace(settings, torso=torso.name)
    network = Network(settings, header.frame_shape, len(header.action_names), torso=torso)
    copy_arrays(weights, network.state_dict(), f"{path} does not fit the torso {settings.torso}")
    return Policy(network.to(device), header)
