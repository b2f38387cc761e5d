"""The plain learner: two networks, their noise, Adam, and the update."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rainbow.agent import losses
from rainbow.agent.network import Network
from rainbow.config import LearnerSettings
from rainbow.replay import Batch

ADAM_BETAS = (0.9, 0.999)
ONLINE, TARGET = 0, 1


class UpdateResult(NamedTuple):
    priorities: np.ndarray  # float32 [batch]: before weighting, and before the replay's exponent
    loss: float
    gradient_norm: float  # before clipping
    q_mean: float  # of the actions taken
    end_atom_mass: float  # of the actions taken; 0 for a scalar head

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "UpdateResult":
        return cls(packed[:-4].copy(), *(figure.item() for figure in packed[-4:]))


class Learner:
    name = "plain"
    runs_ahead = False  # whether `start_update` returns while the device is still at work

    def __init__(self, network: Network, settings: LearnerSettings, device: torch.device, seed: int) -> None:
        self.settings, self.device = settings, device
        self.online = network.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.updates = 0
        self._target_copied_at = 0

        # Adam's state is ours and is only ever changed in place, as the fast paths hold on to its addresses.
        self._parameters: list[Tensor] = list(self.online.parameters())
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._adam_steps = [torch.zeros((), device=device) for _ in self._parameters]

        self.noise = torch.zeros((2, network.noise_size), device=device)  # rows ONLINE and TARGET
        self._generator = torch.Generator(device)
        self._seed = seed
        self._noise_draws = 0
        self._fill_noise()

    def act(self, stacks: np.ndarray) -> np.ndarray:
        """The best action for each stack, under the current noise."""
        return self.greedy_actions(self._to_device(stacks)).cpu().numpy()

    def update(self, batch: Batch) -> UpdateResult:
        """One optimiser step, then a target copy if it is due, then fresh noise."""
        return self.start_update(batch)()

    def start_update(self, batch: Batch) -> Callable[[], UpdateResult]:
        """Like `update`, but returns a function that waits for the result."""
        packed = self.tensor_update(*map(self._to_device, batch[:-1]))
        self._count_update()
        self.redraw_noise()
        return lambda: UpdateResult.unpack(packed.cpu().numpy())

    def redraw_noise(self) -> None:
        self._noise_draws += 1
        self._fill_noise()

    @torch.no_grad()
    def greedy_actions(self, stacks: Tensor) -> Tensor:
        return self.online.q_values(self.online(stacks, self.noise[ONLINE])).argmax(1)

    def tensor_update(
        self, obs: Tensor, actions: Tensor, returns: Tensor, discounts: Tensor, next_obs: Tensor, weights: Tensor
    ) -> Tensor:
        """The whole update, with nothing read back to the host. Returns an `UpdateResult`, packed."""
        with torch.no_grad():
            next_outputs = self.target(next_obs, self.noise[TARGET])
            if self.settings.double:
                next_actions = self.greedy_actions(next_obs)
            else:
                next_actions = self.target.q_values(next_outputs).argmax(1)
        with torch.enable_grad():
            predicted = _for_actions(self.online(obs, self.noise[ONLINE]), actions)
            sample_losses, priorities = self._losses(
                predicted, _for_actions(next_outputs, next_actions), returns, discounts
            )
            loss = (weights * sample_losses).mean()
            self.online.zero_grad()
            loss.backward()
        with torch.no_grad():
            gradient_norm = torch.nn.utils.clip_grad_norm_(self._parameters, self.settings.max_gradient_norm)
            self._adam_step()
            probabilities = predicted.softmax(-1)
            end_atom_mass = (probabilities[:, 0] + probabilities[:, -1]).mean() * (self.online.atoms > 1)
            figures = [loss, gradient_norm, self.online.q_values(predicted).mean(), end_atom_mass]
            return torch.cat([priorities, torch.stack(figures)])

    @torch.no_grad()
    def noise_size(self) -> float:
        """The mean |σ| over all noisy weights."""
        sigmas = [weight for name, weight in self.online.named_parameters() if name.endswith("weight_sigma")]
        return sum(sigma.abs().sum().item() for sigma in sigmas) / max(1, sum(sigma.numel() for sigma in sigmas))

    def is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self._parameters)

    def state_dict(self) -> dict[str, Any]:
        """On a CPU, the arrays are views of the live tensors."""
        counts = {"updates": self.updates, "target_copied_at": self._target_copied_at, "noise_draws": self._noise_draws}
        return counts | {
            group: {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
            for group, tensors in self._tensors().items()
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for group, tensors in self._tensors().items():
            for name, tensor in tensors.items():
                tensor.copy_(torch.from_numpy(state[group][name]))
        self.updates, self._target_copied_at = state["updates"], state["target_copied_at"]
        for steps in self._adam_steps:
            steps.fill_(self.updates)
        self._noise_draws = state["noise_draws"]
        self._fill_noise()

    def close(self) -> None:
        """Let go of any threads."""

    def _losses(self, predicted: Tensor, rated: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        """Each transition's loss and priority, from the outputs [batch, atoms] for its action and the next."""
        settings = self.settings
        if self.online.settings.distributional:
            target = losses.project(rated.softmax(-1), returns, discounts, self.online.support)
            loss = losses.cross_entropy(predicted, target)
            return loss, (loss - losses.entropy(target)).clamp(min=0) if settings.priority_signal == "kl" else loss
        errors = predicted[:, 0] - (returns + discounts * rated[:, 0])
        if settings.pal:
            return losses.prioritized_approximation(errors, settings.pal_exponent, settings.pal_threshold), errors.abs()
        return losses.huber(errors), errors.abs()

    def _adam_step(self) -> None:
        gradients: list[Any] = [parameter.grad for parameter in self._parameters]
        adam(
            self._parameters, gradients, self._first_moments, self._second_moments, [], self._adam_steps,
            fused=True, capturable=self.device.type == "cuda", amsgrad=False, maximize=False, weight_decay=0.0,
            beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], lr=self.settings.learning_rate, eps=self.settings.adam_epsilon,
        )  # fmt: skip

    def _count_update(self) -> None:
        self.updates += 1
        if self.updates - self._target_copied_at >= self.settings.target_period_updates:
            self.target.load_state_dict(self.online.state_dict())
            self._target_copied_at = self.updates

    def _fill_noise(self) -> None:
        # Seeded for each draw, so the generator's whole state is a count, which resumes on any device.
        self.noise.normal_(generator=self._generator.manual_seed(self._seed + self._noise_draws))

    def _tensors(self) -> dict[str, dict[str, Tensor]]:
        names = [name for name, _ in self.online.named_parameters()]
        return {
            "online": dict(self.online.named_parameters()),
            "target": dict(self.target.named_parameters()),
            "first_moments": dict(zip(names, self._first_moments, strict=True)),
            "second_moments": dict(zip(names, self._second_moments, strict=True)),
        }

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _for_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """[batch, actions, atoms] → [batch, atoms]"""
    return outputs.gather(1, actions[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
