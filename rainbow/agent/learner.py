"""The learner: two networks and their noise, an objective and an optimiser, and the update that joins them."""

import copy
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from rainbow.agent.batches import TensorBatch
from rainbow.agent.nets.layers import noise_factors
from rainbow.agent.network import Network
from rainbow.agent.objectives import Loss, Networks, Objective
from rainbow.agent.optimiser import Optimiser
from rainbow.agent.seeding import Seeding
from rainbow.agent.weights import copy_arrays, move_toward, to_arrays
from rainbow.archive import State
from rainbow.settings.algorithm import LearnerSettings

ONLINE, TARGET = 0, 1

Vector = TypeVar("Vector")
Number = TypeVar("Number")


class UpdateResult(NamedTuple, Generic[Vector, Number]):
    """Tensors on the device, or an array and floats once they have come back."""

    priorities: Vector  # float32 [batch]: before weighting, and before the replay's exponent
    loss: Number
    gradient_norm: Number  # before clipping
    metrics: dict[str, Number]  # the objective's


def trained_parameters(network: Network, objective: Objective) -> dict[str, Tensor]:
    """The network's, by their names in a policy file, and then the objective's."""
    names: dict[Tensor, str] = {}  # by tensor, as an auxiliary loss may share layers with the network
    for name, parameter in [*network.named_parameters(), *objective.named_parameters("objective")]:
        names.setdefault(parameter, name)
    return {name: parameter for parameter, name in names.items() if parameter.requires_grad}


def best_actions(network: Network, stacks: Tensor, noise: Tensor | None) -> Tensor:
    return network.best_actions(network(stacks, noise), network.layout.allowed(stacks))


class Learner:
    """All that learning changes. A backend (see `backends`) feeds it arrays, or does the same maths on its tensors.

    Its tensors are only ever changed in place, so a backend may hold on to them.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        optimiser: Optimiser,
        settings: LearnerSettings,
        noise_seed: int,
        seeding: Seeding,
    ) -> None:
        self.settings, self.device = settings, network.support.device
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.objective, self.optimiser = objective, optimiser
        self.updates = 0
        self._target_copied_at = 0
        self.acting = self.target if settings.act_with_target else self.online
        self.seeding = seeding  # a backend enters it around each acting and update, as a CUDA graph cannot hold it
        # `compiling` may put compiled versions in their place.
        self.compute_loss: Callable[[Networks, TensorBatch], Loss] = objective
        self.compute_actions: Callable[[Network, Tensor, Tensor], Tensor] = best_actions

        self.noise = torch.zeros((2, network.noise_length), device=self.device)  # rows ONLINE and TARGET
        self._generator = torch.Generator(self.device)
        self._noise_seed = noise_seed
        self._noise_draws = 0
        self._fill_noise()

    @property
    def is_compiled(self) -> bool:
        return self.compute_loss is not self.objective

    @torch.no_grad()
    def greedy_actions(self, stacks: Tensor) -> Tensor:
        """The best action for each stack, under the current noise."""
        return self.compute_actions(self.acting, stacks, self.noise[ONLINE])

    def descend(self, batch: TensorBatch, lr_scale: float | Tensor = 1.0) -> UpdateResult[Tensor, Tensor]:
        """One optimiser step, with nothing read back to the host. `count_update` and `redraw_noise` follow it."""
        parameters = list(self.optimiser.parameters.values())
        for parameter in parameters:
            parameter.grad = None
        factors = noise_factors(self.noise)
        networks = Networks(self.online, self.target, factors[ONLINE], factors[TARGET])
        shares = batch.weights / len(batch.weights)  # of each sample in the weighted mean loss
        with torch.enable_grad():
            loss = self.compute_loss(networks, batch)
            loss.per_sample.backward(shares)
        with torch.no_grad():
            norm = torch.nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None])
            excess = (norm / self.settings.max_gradient_norm).clamp(min=1)
            self.optimiser.step(lr_scale, excess)
        return UpdateResult(loss.priorities, loss.per_sample.detach() @ shares, norm, loss.metrics)

    def count_update(self) -> bool:
        """Also moves the target to the online network if that is due, and says whether it was."""
        self.updates += 1
        is_due = self.updates - self._target_copied_at >= self.settings.target_period_updates
        if is_due:
            move_toward(self.target, self.online, self.settings.target_rate)
            self._target_copied_at = self.updates
        return is_due

    def redraw_noise(self) -> None:
        self._noise_draws += 1
        self._fill_noise()

    def copy_network(self) -> Network:
        """The network that acts, as it stands, for use that must not change training."""
        network = copy.deepcopy(self.target)  # the online torso may hold activations, which cannot be copied
        network.load_state_dict(self.acting.state_dict())
        return network

    def is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self.optimiser.parameters.values())

    def state_dict(self) -> State:
        """On a CPU, the arrays are views of the live tensors."""
        return {
            "updates": self.updates,
            "target_copied_at": self._target_copied_at,
            "noise_draws": self._noise_draws,
            "seedings": self.seeding.count,
            "online": to_arrays(self.online.state_dict()),
            "target": to_arrays(self.target.state_dict()),
            "objective": to_arrays(self.objective.state_dict()),
            **self.optimiser.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """The first release stored no "objective" and no "seedings", as it had no users' parts."""
        mismatch = f"the checkpoint does not fit the torso {self.online.settings.torso}"
        copy_arrays(state["online"], self.online.state_dict(), mismatch)
        copy_arrays(state["target"], self.target.state_dict(), mismatch)
        mismatch = "the checkpoint does not fit the auxiliary loss or the augmentation"
        copy_arrays(state.get("objective", {}), self.objective.state_dict(), mismatch)
        self.optimiser.load_state_dict(state)
        self.updates, self._target_copied_at = state["updates"], state["target_copied_at"]
        self.seeding.count = state.get("seedings", 0)
        self._noise_draws = state["noise_draws"]
        self._fill_noise()

    def _fill_noise(self) -> None:
        # Seeded for each draw, so the generator's whole state is a count, which resumes on any device.
        self.noise.normal_(generator=self._generator.manual_seed(self._noise_seed + self._noise_draws))
