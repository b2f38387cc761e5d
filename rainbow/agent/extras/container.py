"""The modules that may join an update: an augmentation, a reward bonus, an auxiliary loss and CQL."""

from torch import Tensor, nn

from rainbow.agent.batches import Loss, TensorBatch
from rainbow.agent.extras.conservative import Conservative
from rainbow.agent.nets.inputs import Inputs, each_input
from rainbow.agent.network import Network, Networks
from rainbow.agent.own_parts import check_output, describe_value
from rainbow.errors import BadInput
from rainbow.settings.algorithm import MOST_FUTURE_STEPS


class Extras(nn.Module):
    """Their parameters train with the network's. They are in checkpoints, and not in policies."""

    def __init__(
        self,
        augmentation: nn.Module | None = None,
        auxiliary_loss: nn.Module | None = None,
        reward_bonus: nn.Module | None = None,
        conservative: Conservative | None = None,
    ) -> None:
        super().__init__()
        self.augmentation, self.auxiliary_loss, self.reward_bonus = augmentation, auxiliary_loss, reward_bonus
        self.conservative = conservative
        self.future_steps: int = getattr(auxiliary_loss, "future_steps", 0)
        if not (isinstance(self.future_steps, int) and 0 <= self.future_steps <= MOST_FUTURE_STEPS):
            raise BadInput(f"future_steps must be an int from 0 to {MOST_FUTURE_STEPS}, not {self.future_steps!r}")

    def trained_parameters(self, network: Network) -> dict[str, Tensor]:
        """The network's, by their names in a policy file, and then these modules'."""
        names: dict[Tensor, str] = {}  # by tensor, as an auxiliary loss may share layers with the network
        for name, parameter in [*network.named_parameters(), *self.named_parameters("extras")]:
            names.setdefault(parameter, name)
        return {name: parameter for parameter, name in names.items() if parameter.requires_grad}

    def prepare(self, network: Network, batch: TensorBatch) -> TensorBatch:
        """From stacks as they are stored to scaled and augmented ones, their action masks, and any bonus."""
        allowed, next_allowed = map(network.layout.allowed, (batch.obs, batch.next_obs))
        obs, next_obs, future_obs = self.inputs(network, batch.obs), self.inputs(network, batch.next_obs), None
        if batch.future_obs is not None:
            flat, leading = self.inputs(network, batch.future_obs.flatten(0, 1)), batch.future_obs.shape[:2]
            future_obs = each_input(lambda each: each.unflatten(0, leading), flat)
        batch = batch._replace(obs=obs, next_obs=next_obs, future_obs=future_obs)
        return self._with_bonus(batch._replace(allowed=allowed, next_allowed=next_allowed))

    def add_losses(self, loss: Loss, networks: Networks, batch: TensorBatch) -> Loss:
        """These leave the priorities alone."""
        per_sample, metrics = loss.per_sample, dict(loss.metrics)
        if self.auxiliary_loss is not None:
            auxiliary = self.auxiliary_loss(networks, batch)
            check_output(auxiliary, per_sample.shape)
            per_sample, metrics["auxiliary_loss"] = per_sample + auxiliary, auxiliary.detach().mean()
        if batch.bonus is not None and batch.bonus_loss is not None:
            per_sample = per_sample + batch.bonus_loss
            metrics |= {"reward_bonus": batch.bonus.mean(), "bonus_loss": batch.bonus_loss.detach().mean()}
        return Loss(per_sample, loss.priorities, metrics)

    def inputs(self, network: Network, stacks: Tensor) -> Inputs:
        inputs = network.scale(stacks)
        if any(each is not None for each in (self.augmentation, self.auxiliary_loss, self.reward_bonus)):
            inputs = each_input(Tensor.contiguous, inputs)  # for a user's `view` calls
        if self.augmentation is None:
            return inputs
        augmented = self.augmentation(inputs)
        check_output(augmented, each_input(Tensor.size, inputs))
        return augmented

    def _with_bonus(self, batch: TensorBatch) -> TensorBatch:
        if self.reward_bonus is None:
            return batch
        pair = self.reward_bonus(each_input(Tensor.clone, batch.next_obs))  # a copy, which it may change in place
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise BadInput(f"it must give a pair, of bonuses and losses, but it gave {describe_value(pair)}")
        for each in pair:
            check_output(each, batch.returns.shape)
        bonus = pair[0].detach()
        return batch._replace(returns=batch.returns + bonus, bonus=bonus, bonus_loss=pair[1])
