"""Rainbow's update: the TD target, the loss, the gradient step, the target copy and fresh noise."""

import copy
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from rainbow.agent.batches import Loss, TDTarget, TensorBatch
from rainbow.agent.extras.container import Extras
from rainbow.agent.nets.layers import noise_factors
from rainbow.agent.network import Network, Networks
from rainbow.agent.noise import ONLINE, TARGET, Noise
from rainbow.agent.optimiser import Optimiser
from rainbow.agent.seeding import Seeding
from rainbow.agent.weights import copy_arrays, move_toward, to_arrays
from rainbow.archive import State
from rainbow.settings.algorithm import LearnerSettings

Vector = TypeVar("Vector")
Number = TypeVar("Number")
Result = TypeVar("Result")
TargetRule = Callable[[Network, TensorBatch, Tensor, Tensor, Tensor], TDTarget]


def greedy_target(network: Network, batch: TensorBatch, _now: Tensor, choosing: Tensor, valuing: Tensor) -> TDTarget:
    """Q-learning's rule: bootstrap from a* = argmaxₐ Q(s′, a). The outputs are [batch, actions, outputs] for s′."""
    best = network.best_actions(choosing, batch.next_allowed)
    return TDTarget(for_actions(valuing, best), batch.returns, batch.discounts)


def rainbow_loss(networks: Networks, batch: TensorBatch, extras: Extras, rule: TargetRule, double: bool) -> Loss:
    """A sample is a state s, the action a, the n-step return R, its discount γⁿ, and the state s′ after n steps."""
    online, target = networks.online, networks.target
    batch = extras.prepare(online, batch)

    with torch.no_grad():
        target_features = networks.features(target.torso, batch.next_obs)
        next_outputs = target.head(target_features, networks.target_noise, in_update=True)  # Z′(s′, ·)
        next_features = [networks.features(online.torso, batch.next_obs)] if double else []
    features = networks.features(online.torso.train(), batch.obs)  # only this pass has dropout or moves BatchNorm
    # s and s′ go through the streams together, so that the noisy weights are formed once.
    both = torch.cat([features, *next_features]) if double else features
    outputs = online.head(both, networks.online_noise, in_update=True)  # Z(s, ·), and below them any Z(s′, ·)

    loss = td_loss(networks, batch, extras, rule, outputs, next_outputs)
    loss = extras.add_losses(loss, networks, batch._replace(features=features))
    online.torso.eval()
    return loss


def td_loss(
    networks: Networks, batch: TensorBatch, extras: Extras, rule: TargetRule, outputs: Tensor, next_outputs: Tensor
) -> Loss:
    """From the online network's outputs for s, with any for s′ below them, and the target network's for s′."""
    online, size = networks.online, len(batch.actions)
    # Double Q-learning: the online network chooses a*, and the target network values it.
    choosing = outputs[size:].detach() if len(outputs) > size else next_outputs
    returns, discounts = networks.in_head_units(batch.returns, batch.discounts)  # as they are, if the range is fixed
    rescaled = batch._replace(returns=returns, discounts=discounts)
    td_target = rule(online, rescaled, outputs[:size].detach(), choosing, next_outputs)  # R + γⁿ Z′(s′, a*)
    taken = for_actions(outputs, batch.actions)  # Z(s, a)
    per_sample, priorities = online.q_head.loss(taken, *td_target)
    if extras.conservative:
        per_sample = per_sample + extras.conservative(online, batch, outputs[:size])

    metrics = online.q_head.metrics(taken.detach())
    return Loss(per_sample, priorities.detach(), metrics | {"q_mean": online.as_returns(metrics["q_mean"])})


def for_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """[batch or more, actions, outputs] → [batch, outputs]"""
    return outputs.gather(1, actions[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)


def best_actions(network: Network, stacks: Tensor, noise: Tensor | None, precision: str = "float32") -> Tensor:
    return network.best_actions(network(stacks, noise, precision), network.layout.allowed(stacks))


class UpdateResult(NamedTuple, Generic[Vector, Number]):
    """Tensors, or an array and floats once a backend has read them."""

    priorities: Vector  # float32 [batch]: before weighting, and before the replay's exponent
    loss: Number
    gradient_norm: Number  # before clipping
    metrics: dict[str, Number]


class Learner:
    """All that learning changes. Its tensors are only ever changed in place, so a backend may hold on to them."""

    def __init__(
        self,
        network: Network,
        extras: Extras,
        target_rule: TargetRule,
        optimiser: Optimiser,
        noise: Noise,
        seeding: Seeding,
        settings: LearnerSettings,
    ) -> None:
        self.online, self.target = network, copy.deepcopy(network).requires_grad_(False)
        self.acting = self.target if settings.act_with_target else self.online
        self.extras, self.target_rule, self.optimiser = extras, target_rule, optimiser
        self.noise, self.seeding, self.settings, self.device = noise, seeding, settings, network.device
        self.updates = self.target_copied_at = 0
        self.acting_precision = "float32"
        # A backend may put compiled versions in the place of these two.
        self.compute_loss: Callable[..., Loss] = rainbow_loss
        self.compute_actions: Callable[..., Tensor] = best_actions

    @property
    def is_compiled(self) -> bool:
        return self.compute_loss is not rainbow_loss

    @torch.no_grad()
    def greedy_actions(self, stacks: Tensor) -> Tensor:
        """argmaxₐ Q(s, a) for each stack. The noise does the exploring."""
        return self.compute_actions(self.acting, stacks, self.noise.normals[ONLINE], self.acting_precision)

    def update(self, gradient_step: Callable[[], Result]) -> Result:
        """One update, in the order of every backend. `gradient_step` is the method below, or a faster equal of it."""
        with self.seeding.next():
            result = gradient_step()
        if self.count_update():
            self.move_target()
        self.noise.redraw()
        return result

    def count_update(self) -> bool:
        """Whether the target network moves after it."""
        self.updates += 1
        if self.updates - self.target_copied_at >= self.settings.target_period_updates:
            self.target_copied_at = self.updates
        return self.target_copied_at == self.updates

    def move_target(self) -> None:
        move_toward(self.target, self.online, self.settings.target_rate)  # θ′ ← θ, at a rate of 1

    def gradient_step(self, batch: TensorBatch, lr_scale: float | Tensor = 1.0) -> UpdateResult[Tensor, Tensor]:
        """Nothing is read back from the device."""
        result = self.find_gradients(batch)
        with torch.no_grad():
            self.optimiser.step(lr_scale, (result.gradient_norm / self.settings.max_gradient_norm).clamp(min=1))
        return result

    def find_gradients(self, batch: TensorBatch) -> UpdateResult[Tensor, Tensor]:
        """Of meanᵢ wᵢ × lossᵢ, where w are the importance weights."""
        parameters = list(self.optimiser.parameters.values())
        for parameter in parameters:
            parameter.grad = None
        shares = batch.weights / len(batch.weights)
        with torch.enable_grad():
            loss = self.compute_loss(self.networks(), batch, self.extras, self.target_rule, self.settings.double)
            loss.per_sample.backward(shares)
        with torch.no_grad():
            norm = torch.nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None])
        return UpdateResult(loss.priorities, loss.per_sample.detach() @ shares, norm, loss.metrics)

    def networks(self) -> Networks:
        factors = noise_factors(self.noise.normals)
        return Networks(self.online, self.target, factors[ONLINE], factors[TARGET], self.settings.precision)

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
            "target_copied_at": self.target_copied_at,
            "noise_draws": self.noise.draws,
            "seedings": self.seeding.count,
            "online": to_arrays(self.online.state_dict()),
            "target": to_arrays(self.target.state_dict()),
            "extras": to_arrays(self.extras.state_dict()),
            **self.optimiser.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        mismatch = f"the checkpoint does not fit {self.online.settings.describe_parts()}"
        copy_arrays(state["online"], self.online.state_dict(), mismatch)
        copy_arrays(state["target"], self.target.state_dict(), mismatch)
        mismatch = "the checkpoint does not fit the auxiliary loss, the reward bonus or the augmentation"
        copy_arrays(state["extras"], self.extras.state_dict(), mismatch)
        self.optimiser.load_state_dict(state)
        self.updates, self.target_copied_at = state["updates"], state["target_copied_at"]
        self.seeding.count = state["seedings"]
        self.noise.go_to(state["noise_draws"])
