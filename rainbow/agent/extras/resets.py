"""Shrink-and-perturb resets (Ash and Adams 2020; D'Oro et al. 2023), which let a network go on learning."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rainbow.agent.learner import Learner
from rainbow.agent.network import Network
from rainbow.archive import State

_SHRUNK = ("torso.", "extras.auxiliary_loss.transition.")


def reset(learner: Learner, fresh: Learner, fresh_target: Network, kept_share: float) -> State:
    """Move the weights toward untrained ones, and give the state to load, in which the optimiser starts again."""
    trained = learner.optimiser.parameters
    shrink_and_perturb(trained, fresh.optimiser.parameters, kept_share)
    in_target = {name: each for name, each in learner.target.named_parameters() if name in trained}
    shrink_and_perturb(in_target, dict(fresh_target.named_parameters()), kept_share)
    return learner.state_dict() | fresh.optimiser.state_dict()


@torch.no_grad()
def shrink_and_perturb(parameters: Mapping[str, Tensor], fresh: Mapping[str, Tensor], kept_share: float) -> None:
    """The torso and a model of its transitions keep that share of themselves. All else is replaced."""
    for name, parameter in parameters.items():
        parameter.lerp_(fresh[name].to(parameter.device), 1 - kept_share if name.startswith(_SHRUNK) else 1.0)
