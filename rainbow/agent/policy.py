"""A network that plays: NumPy in, NumPy out."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from rainbow.agent.network import Network
from rainbow.agent.policy_file import PolicyHeader, read_policy_file, write_policy_file
from rainbow.archive import Arrays
from rainbow.errors import BadInput


class Policy:
    """Stacks are [N, history, *frame_shape], oldest frame first: uint8 for images, floats for vectors."""

    def __init__(self, network: Network, header: PolicyHeader) -> None:
        self._network = network
        self._header = header

    def q_values(self, stacks: ArrayLike) -> np.ndarray:
        """float32 [N, actions], with the noise off."""
        return self._network.q_values(self._outputs(stacks)).cpu().numpy()

    def act(self, stacks: ArrayLike) -> np.ndarray:
        """int64 [N]: the actions with the highest Q-values."""
        return self.q_values(stacks).argmax(1)

    # The rest is for the package's own commands, and is not public.

    @classmethod
    def _load(cls, path: Path, device: torch.device) -> "Policy":
        header, weights = read_policy_file(path)
        network = Network(header.network, header.frame_shape, len(header.action_names))
        load_weights(network, weights, path)
        return cls(network.to(device=device, memory_format=torch.channels_last), header)  # type: ignore[call-overload]

    def _save(self, path: Path) -> None:
        weights = {name: tensor.cpu().numpy() for name, tensor in self._network.state_dict().items()}
        write_policy_file(path, self._header, weights)

    def _act_with_noise(self, stacks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        noise = torch.from_numpy(generator.standard_normal(self._network.noise_size, np.float32))
        outputs = self._outputs(stacks, noise.to(self._network.support.device))
        return self._network.q_values(outputs).argmax(1).cpu().numpy()

    def _distributions(self, stacks: np.ndarray) -> np.ndarray:
        """[N, actions, atoms]"""
        return self._outputs(stacks).softmax(-1).cpu().numpy()

    @torch.no_grad()
    def _outputs(self, stacks: ArrayLike, noise: torch.Tensor | None = None) -> torch.Tensor:
        network, array = self._network, np.asarray(stacks)
        if array.shape[1:] != network.input_shape:
            raise ValueError(f"stacks must have the shape [N, {str(network.input_shape)[1:-1]}], not {array.shape}")
        if network.reads_images and array.dtype != np.uint8:
            raise ValueError(f"images must be uint8, from 0 to 255, not {array.dtype}")
        array = np.require(array, np.uint8 if network.reads_images else np.float32, ["C", "W"])
        return network(torch.from_numpy(array).to(network.support.device), noise)


def load_weights(network: Network, weights: Arrays, origin: Path) -> None:
    expected = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: array.shape for name, array in weights.items()}
    for name in expected | found:
        if expected.get(name) != found.get(name):
            raise BadInput(
                f"{origin} does not fit the network: {name} is {found.get(name, 'missing')}, "
                f"and should be {expected.get(name, 'absent')}"
            )
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
