"""A saved network's acting as a CUDA graph, for an evaluation."""

from collections.abc import Callable

import numpy as np
import torch

from rainbow.agent.learner import best_actions
from rainbow.agent.network import Network
from rainbow.agent.precision import full_precision
from rainbow.backends.cuda.graphs import capture
from rainbow.backends.cuda.transfers import Upload


def acting_graph(network: Network, example: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From stacks of the shape of `example` to their best actions, with the noise off. For built-in networks only."""
    upload = Upload({"stacks": example}, network.device)
    with torch.no_grad(), full_precision(network.device):
        replay = capture(lambda: best_actions(network, upload.tensors["stacks"], None))

    def choose(stacks: np.ndarray) -> np.ndarray:
        upload.arrays["stacks"][...] = stacks
        upload.send()
        return replay().cpu().numpy()

    return choose
