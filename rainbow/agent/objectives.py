"""What an update minimises. An objective takes the networks and a batch, and knows of no optimiser."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbow.agent import losses
from rainbow.agent.batches import TensorBatch
from rainbow.agent.extras.munchausen import for_actions, log_policy, munchausen_bonus, soft_value
from rainbow.agent.nets.inputs import Inputs, each_input
from rainbow.agent.network import Network
from rainbow.agent.own_parts import check_output
from rainbow.errors import BadInput
from rainbow.settings.algorithm import MOST_FUTURE_STEPS, LearnerSettings


class Networks(NamedTuple):
    online: Network
    target: Network
    online_noise: Tensor  # as `Network.head` takes it
    target_noise: Tensor


class Loss(NamedTuple):
    per_sample: Tensor  # [batch], before the importance weights
    priorities: Tensor  # [batch], before the replay's exponent
    metrics: dict[str, Tensor]  # scalars, by their names in the logs


class Aim(NamedTuple):
    """What the network should have predicted: returns + discounts × the next value."""

    returns: Tensor  # [batch]
    discounts: Tensor  # [batch]
    next_values: Tensor  # [batch, atoms]: the atoms' probabilities, quantiles, or one Q-value

    def samples(self) -> Tensor:
        """[batch, atoms], from quantiles or a Q-value."""
        return self.returns[:, None] + self.discounts[:, None] * self.next_values


class Objective(nn.Module):
    """Rainbow's loss on augmented observations, plus an auxiliary loss. Its parameters train with the network's."""

    def __init__(
        self,
        settings: LearnerSettings,
        augmentation: nn.Module | None = None,
        auxiliary_loss: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.augmentation = augmentation
        self.auxiliary_loss = auxiliary_loss
        self.future_steps: int = getattr(auxiliary_loss, "future_steps", 0)
        if not (isinstance(self.future_steps, int) and 0 <= self.future_steps <= MOST_FUTURE_STEPS):
            raise BadInput(f"future_steps must be an int from 0 to {MOST_FUTURE_STEPS}, not {self.future_steps!r}")

    def forward(self, networks: Networks, batch: TensorBatch) -> Loss:
        online, target, size = networks.online, networks.target, len(batch.actions)
        stored, batch = batch, self._prepare(online, batch)

        with torch.no_grad():
            next_outputs = target.head(target.torso(batch.next_obs), networks.target_noise, target.draw_fractions(size))
            next_features = online.torso(batch.next_obs) if self.settings.double else None
        # Only passes that are learned from drop units out and move BatchNorm's statistics.
        features = online.torso.train()(batch.obs)
        # Both go through the head together, so that its noisy weights are formed once.
        both = features if next_features is None else torch.cat([features, next_features])
        fractions = online.draw_fractions(len(both))
        outputs = online.head(both, networks.online_noise, fractions)
        choosing = next_outputs if next_features is None else outputs[size:].detach()
        outputs = outputs[:size]

        aim = self._aim(online, stored, outputs.detach(), choosing, next_outputs)
        loss = self._q_learning_loss(online, for_actions(outputs, batch.actions), fractions, aim)
        loss = self._add_auxiliary_loss(loss, networks, batch._replace(features=features))
        online.torso.eval()
        return loss

    def _prepare(self, network: Network, batch: TensorBatch) -> TensorBatch:
        """The batch with every stack scaled and augmented."""

        def prepared(stacks: Tensor) -> Inputs:
            inputs = network.scale(stacks)
            if self.augmentation is not None or self.auxiliary_loss is not None:
                inputs = each_input(Tensor.contiguous, inputs)  # for a user's `view` calls
            if self.augmentation is None:
                return inputs
            augmented = self.augmentation(inputs)
            check_output(augmented, each_input(Tensor.size, inputs))
            return augmented

        obs, next_obs, future_obs = prepared(batch.obs), prepared(batch.next_obs), None
        if batch.future_obs is not None:
            flat, leading = prepared(batch.future_obs.flatten(0, 1)), batch.future_obs.shape[:2]
            future_obs = each_input(lambda each: each.unflatten(0, leading), flat)
        return batch._replace(obs=obs, next_obs=next_obs, future_obs=future_obs)

    def _aim(self, network: Network, batch: TensorBatch, outputs: Tensor, choosing: Tensor, valuing: Tensor) -> Aim:
        """From outputs [batch, actions, atoms]: for `obs`; and for `next_obs`, to choose actions and to value them."""
        next_allowed = network.layout.allowed(batch.next_obs)
        if not self.settings.munchausen:
            chosen = for_actions(valuing, network.best_actions(choosing, next_allowed))
            return Aim(batch.returns, batch.discounts, _as_values(network, chosen))
        temperature = self.settings.munchausen_temperature
        policy = log_policy(network.q_values(outputs), network.layout.allowed(batch.obs), temperature)
        bonus = munchausen_bonus(policy, batch.actions, temperature, self.settings.munchausen_scale)
        next_policy = log_policy(network.q_values(choosing), next_allowed, temperature)
        next_values, entropy_bonus = soft_value(next_policy, _as_values(network, valuing), temperature)
        return Aim(batch.returns + bonus + batch.discounts * entropy_bonus, batch.discounts, next_values)

    def _q_learning_loss(self, network: Network, outputs: Tensor, fractions: Tensor | None, aim: Aim) -> Loss:
        """From the outputs [batch, atoms] for the action taken."""
        settings = self.settings
        if network.settings.is_categorical:
            ends = network.settings.value_min, network.settings.value_max
            target = losses.project(aim.next_values, aim.returns, aim.discounts, *ends)
            per_sample = priorities = losses.cross_entropy(outputs, target)
            if settings.priority_signal == "kl":
                priorities = (per_sample - losses.entropy(target)).clamp(min=0)
        elif fractions is not None:
            per_sample, priorities = losses.quantile_huber(outputs, fractions[: len(outputs)], aim.samples())
        else:
            errors = (outputs - aim.samples())[:, 0]
            priorities = errors.abs()
            if settings.pal:
                per_sample = losses.prioritized_approximation(errors, settings.pal_exponent, settings.pal_threshold)
            else:
                per_sample = losses.huber(errors)
        return Loss(per_sample, priorities.detach(), _metrics(network, outputs.detach()))

    def _add_auxiliary_loss(self, loss: Loss, networks: Networks, batch: TensorBatch) -> Loss:
        if self.auxiliary_loss is None:
            return loss
        auxiliary = self.auxiliary_loss(networks, batch)
        check_output(auxiliary, loss.per_sample.shape)
        metrics = loss.metrics | {"auxiliary_loss": auxiliary.detach().mean()}
        return Loss(loss.per_sample + auxiliary, loss.priorities, metrics)


def _as_values(network: Network, outputs: Tensor) -> Tensor:
    return outputs.softmax(-1) if network.settings.is_categorical else outputs


def _metrics(network: Network, outputs: Tensor) -> dict[str, Tensor]:
    if not network.settings.is_categorical:
        return {"q_mean": outputs.mean(), "end_atom_mass": outputs.new_zeros(())}
    probabilities = outputs.softmax(-1).mean(0)
    return {"q_mean": probabilities @ network.support, "end_atom_mass": probabilities[0] + probabilities[-1]}
