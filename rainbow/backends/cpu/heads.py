"""Between the streams' outputs and their gradients: the head and the target rule. Outputs are [units, batch]."""

import numpy as np
import torch

from rainbow.agent.batches import TensorBatch, to_tensors
from rainbow.agent.learner import Learner, greedy_target, td_loss
from rainbow.agent.network import Network
from rainbow.backends.cpu.loss import (
    back_through_dueling,
    categorical_loss,
    dueling_logits,
    quantile_loss,
    split_gradients,
)
from rainbow.backends.cpu.sparse import copy_matrix
from rainbow.backends.cpu.streams import StreamPass
from rainbow.replay.memory import Batch

Figures = tuple[np.ndarray, float, dict[str, float]]  # the priorities, the loss and the metrics


def joined(network: Network, advantages: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """The head's outputs, [actions, outputs, batch], from those of one stream or of both."""
    if values is None:
        return advantages.reshape(network.action_count, network.q_head.width, -1)
    return dueling_logits(values, advantages)


def q_values(network: Network, outputs: np.ndarray) -> np.ndarray:
    """[actions, outputs, batch] → [actions, batch]"""
    with np.errstate(invalid="ignore", over="ignore"):  # divergence is reported once, from the loss
        if network.settings.head_kind in ("scalar", "qr-dqn"):
            return outputs.mean(1)
        if network.settings.is_categorical:
            odds = np.exp(outputs - outputs.max(1, keepdims=True))
            return np.einsum("azb,z->ab", odds, network.q_head.support.numpy()) / odds.sum(1)  # type: ignore[operator]
    with torch.no_grad():
        return network.q_head.q_values(torch.from_numpy(outputs).permute(2, 0, 1).contiguous()).numpy().T


def best_actions(network: Network, values: np.ndarray, stacks: np.ndarray) -> np.ndarray:
    allowed = network.layout.allowed(stacks)
    return (values if allowed is None else np.where(allowed.T, values, -np.inf)).argmax(0)


class AutogradLoss:
    """The learner's own `td_loss`, so it follows any head and any rule. A call sets the streams' `output_gradients`."""

    def __init__(self, learner: Learner, streams: list[StreamPass], target_streams: list[StreamPass]) -> None:
        self._learner, self._streams, self._target_streams = learner, streams, target_streams
        self._networks = learner.networks()  # their noise is not used
        self._parameters = list(learner.online.q_head.parameters())

    def __call__(self, batch: Batch) -> Figures:
        learner, size = self._learner, len(batch.actions)
        network, tensors = learner.online, _with_masks(learner, batch)
        outputs = _by_sample(network, self._streams, size * (1 + learner.settings.double)).requires_grad_()
        next_outputs, shares = _by_sample(network, self._target_streams, size), batch.weights / np.float32(size)
        for parameter in self._parameters:
            parameter.grad = None
        with torch.enable_grad():
            loss = td_loss(self._networks, tensors, learner.extras, learner.target_rule, outputs, next_outputs)
            loss.per_sample.backward(torch.from_numpy(shares))
        assert outputs.grad is not None
        gradients = outputs.grad.numpy()[:size].reshape(size, -1)
        advantage_gradients, *value_gradients = (each.output_gradients for each in self._streams)
        copy_matrix(gradients.T, advantage_gradients)
        for each in value_gradients:
            split_gradients(advantage_gradients, each)
        metrics = {name: value.item() for name, value in loss.metrics.items()}
        return loss.priorities.numpy().copy(), float(loss.per_sample.detach().numpy() @ shares), metrics


def _with_masks(learner: Learner, batch: Batch) -> TensorBatch:
    tensors = to_tensors(batch, None, learner.device)
    allowed, next_allowed = map(learner.online.layout.allowed, (tensors.obs, tensors.next_obs))
    return tensors._replace(allowed=allowed, next_allowed=next_allowed)


def _by_sample(network: Network, streams: list[StreamPass], count: int) -> torch.Tensor:
    """[count, actions, outputs]"""
    by_unit = joined(network, *(each.outputs for each in streams))
    by_sample = np.empty((count, *by_unit.shape[:2]), np.float32)
    copy_matrix(by_unit.reshape(-1, by_unit.shape[2])[:, :count].T, by_sample.reshape(count, -1))
    return torch.from_numpy(by_sample)


class HandWrittenLoss(AutogradLoss):
    """The loss of the presets' two heads in one kernel, as autograd would take a large share of an update."""

    @staticmethod
    def covers(learner: Learner) -> bool:
        settings = learner.online.settings
        return settings.dueling and not learner.extras.conservative and settings.head_kind in ("categorical", "qr-dqn")

    def __call__(self, batch: Batch) -> Figures:
        network, size = self._learner.online, len(batch.actions)
        logits = joined(network, *(stream.outputs for stream in self._streams))
        returns, discounts, scale, offset = batch.returns, batch.discounts, 1.0, 0.0
        if (online := network.value_scale) and (target := self._learner.target.value_scale):
            scale, offset = online.scale.item(), online.offset.item()
            returns = (returns + discounts * target.offset.item() - offset) / scale
            discounts = discounts * (target.scale.item() / scale)
        target_logits = joined(network, *(stream.outputs for stream in self._target_streams))
        choosing = logits[:, :, size : 2 * size] if self._learner.settings.double else target_logits[:, :, :size]
        if (rule := self._learner.target_rule) is greedy_target:
            next_actions = best_actions(network, q_values(network, choosing), batch.next_obs)
        else:  # its target stands in for the outputs of a sole next action
            tensors = _with_masks(self._learner, batch._replace(returns=returns, discounts=discounts))
            outputs = (
                torch.from_numpy(each[:, :, :size]).permute(2, 0, 1) for each in (logits, choosing, target_logits)
            )
            valued, returns, discounts = (each.numpy() for each in rule(network, tensors, *outputs))
            target_logits, next_actions = valued.T[None].copy(), np.zeros_like(batch.actions)
        samples = batch.actions, next_actions, returns, discounts, batch.weights
        advantage_gradients, value_gradients = (stream.output_gradients for stream in self._streams)
        if network.settings.is_categorical:
            support = network.q_head.get_buffer("support").numpy()
            is_kl = self._learner.settings.priority_signal == "kl"
            figures = categorical_loss(logits, target_logits, samples, support, is_kl, value_gradients)
        else:
            figures = quantile_loss(logits, target_logits, samples, value_gradients)
        priorities, loss, q_mean, end_atom_mass = figures
        back_through_dueling(value_gradients, batch.actions, advantage_gradients)
        return priorities, loss, {"q_mean": offset + scale * q_mean, "end_atom_mass": end_atom_mass}
