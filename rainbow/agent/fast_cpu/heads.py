"""The value and advantage streams, and the loss on their outputs."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from rainbow.agent.fast_cpu import optimiser
from rainbow.agent.fast_cpu.arrays import add_bias, back_through_relu, buffer, kernel, product
from rainbow.agent.fast_cpu.optimiser import AdamStep, Factors, Trained
from rainbow.agent.network import Stream

_NO_FACTOR = np.ones(1, np.float32)


class NoisyMatrix:
    """A noisy weight, or a noisy bias as a matrix of one row. `formed` is μ + σ·noise."""

    def __init__(self, mean: Tensor, sigma: Tensor, rows: slice | None, columns: slice) -> None:
        self._tensors, self._rows, self._columns = (mean, sigma), rows, columns
        self._mean, self._sigma = (np.atleast_2d(tensor.detach().numpy()) for tensor in self._tensors)
        self.formed, self.gradient = buffer(*self._mean.shape), buffer(*self._mean.shape)

    def form(self, factors: np.ndarray) -> None:
        optimiser.form_noisy(self._mean, self._sigma, self._own(factors), self.formed)

    def squared_norm(self, factors: np.ndarray) -> float:
        return optimiser.noisy_squared_norm(self.gradient, self._own(factors))

    def move(
        self, trained: Callable[[Tensor], Trained], factors: np.ndarray, step: AdamStep, next_factors: np.ndarray
    ) -> None:
        mean, sigma = map(trained, self._tensors)
        optimiser.move_noisy(mean, sigma, self.gradient, self._own(factors), step, self._own(next_factors), self.formed)

    def _own(self, factors: np.ndarray) -> Factors:
        return _NO_FACTOR if self._rows is None else factors[self._rows], factors[self._columns]


class StreamPass:
    """One stream of one network, for up to `most_rows` rows of features."""

    def __init__(self, stream: Stream, most_rows: int) -> None:
        self.matrices = []
        for layer in (stream.hidden, stream.output):
            self.matrices.append(NoisyMatrix(layer.weight, layer.weight_sigma, layer.output_noise, layer.input_noise))
            self.matrices.append(NoisyMatrix(layer.bias, layer.bias_sigma, None, layer.output_noise))
        self._hidden_weight, self._hidden_bias, self._output_weight, self._output_bias = self.matrices
        output_count, hidden_count = stream.output.weight.shape
        self._hidden, self._hidden_gradients = buffer(most_rows, hidden_count), buffer(most_rows, hidden_count)
        self.outputs = buffer(most_rows, output_count)

    def form(self, factors: np.ndarray) -> None:
        for matrix in self.matrices:
            matrix.form(factors)

    def forward(self, features: np.ndarray) -> np.ndarray:
        hidden, outputs = self._hidden[: len(features)], self.outputs[: len(features)]
        product(features, self._hidden_weight.formed.T, hidden)
        add_bias(hidden, self._hidden_bias.formed[0], True)
        product(hidden, self._output_weight.formed.T, outputs)
        add_bias(outputs, self._output_bias.formed[0], False)
        return outputs

    def back_to_features(self, output_gradients: np.ndarray, feature_gradients: np.ndarray) -> None:
        """The first half of the backward pass, over the first len(output_gradients) rows."""
        hidden_gradients = self._hidden_gradients[: len(output_gradients)]
        product(output_gradients, self._output_weight.formed, hidden_gradients)
        back_through_relu(hidden_gradients, self._hidden, self._hidden_bias.gradient[0])
        product(hidden_gradients, self._hidden_weight.formed, feature_gradients)

    def back_to_weights(self, output_gradients: np.ndarray, features: np.ndarray, factors: np.ndarray) -> float:
        """The second half. Returns the squared norm of the stream's gradients."""
        output_gradients.sum(0, out=self._output_bias.gradient[0])
        product(output_gradients.T, self._hidden[: len(features)], self._output_weight.gradient)
        product(self._hidden_gradients[: len(features)].T, features, self._hidden_weight.gradient)
        return sum(matrix.squared_norm(factors) for matrix in self.matrices)


@kernel
def _shared_logits(value: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """value − mean advantage, [atoms]: what dueling adds to every action's advantages [actions, atoms]."""
    total = np.zeros_like(value)
    for action in range(len(advantages)):
        for atom in range(len(value)):
            total[atom] += advantages[action, atom]
    return value - total / np.float32(len(advantages))


@kernel
def _log_probabilities(value: np.ndarray, advantages: np.ndarray, action: int) -> np.ndarray:
    actions = advantages.reshape(-1, len(value))
    logits = _shared_logits(value, actions) + actions[action]
    logits -= logits.max()
    return logits - np.log(np.exp(logits).sum())


@kernel
def dueling_logits(values: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """[batch, atoms] and [batch, actions × atoms] → [batch, actions, atoms]"""
    logits = advantages.copy().reshape(len(values), -1, values.shape[1])
    for sample in range(len(values)):
        shared = _shared_logits(values[sample], logits[sample])
        for action in range(logits.shape[1]):
            for atom in range(len(shared)):
                logits[sample, action, atom] += shared[atom]
    return logits


@kernel
def loss_and_gradients(
    online: tuple[np.ndarray, np.ndarray],
    target: tuple[np.ndarray, np.ndarray],
    batch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    support: np.ndarray,
    kl_priorities: bool,
    gradients: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, float, float, float]:
    """Priorities, loss, mean Q and end-atom mass. `online`, `target` and `gradients` are (values, advantages)."""
    actions, next_actions, returns, discounts, weights = batch
    count, atoms = len(actions), len(support)
    atoms_per_unit = (atoms - 1) / (support[-1] - support[0])
    priorities = np.empty(count, np.float32)
    loss, q_total, end_mass = 0.0, 0.0, 0.0
    for sample in range(count):
        rated = np.exp(_log_probabilities(target[0][sample], target[1][sample], next_actions[sample]))
        projected = np.zeros(atoms, np.float32)
        for atom in range(atoms):
            shifted = returns[sample] + discounts[sample] * support[atom]
            position = min(max(0.0, (shifted - support[0]) * atoms_per_unit), atoms - 1.0)
            lower = min(int(position), atoms - 2)
            projected[lower] += rated[atom] * (lower + 1 - position)
            projected[lower + 1] += rated[atom] * (position - lower)

        log_predicted = _log_probabilities(online[0][sample], online[1][sample], actions[sample])
        predicted = np.exp(log_predicted)
        priorities[sample] = cross_entropy = -(projected * log_predicted).sum()
        if kl_priorities:
            mass = projected[projected > 0]
            priorities[sample] = max(cross_entropy + (mass * np.log(mass)).sum(), 0.0)
        loss += weights[sample] * cross_entropy
        q_total += (predicted * support).sum()
        end_mass += predicted[0] + predicted[-1]

        # d loss / d logits = p − target; an advantage also acts on every action, through the mean.
        logit_gradients = (predicted - projected) * np.float32(weights[sample] / count)
        advantage_gradients = gradients[1][sample].reshape(-1, atoms)
        for action in range(len(advantage_gradients)):
            share = np.float32((action == actions[sample]) - 1 / len(advantage_gradients))
            for atom in range(atoms):
                advantage_gradients[action, atom] = share * logit_gradients[atom]
        for atom in range(atoms):
            gradients[0][sample, atom] = logit_gradients[atom]
    return priorities, loss / count, q_total / count, end_mass / count
