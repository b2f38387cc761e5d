"""Dueling, and the losses of the categorical and the quantile head, with their gradients."""

import numpy as np
from numba import uint64

from rainbow.backends.cpu.arrays import ZERO, kernel, summing_kernel

Samples = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # a, a*, R, γⁿ and the weights
Figures = tuple[np.ndarray, float, float, float]  # priorities, loss, mean Q and end-atom mass


@kernel
def dueling_logits(values: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """[atoms, batch] and [actions × atoms, batch] → [actions, atoms, batch]"""
    atoms, size = values.shape
    actions = len(advantages) // atoms
    logits, total = np.empty((actions, atoms, size), np.float32), np.empty(size, np.float32)
    for atom in range(atoms):
        total[:] = 0
        for action in range(actions):
            for sample in range(size):
                total[sample] += advantages[uint64(action * atoms + atom), sample]
        for sample in range(size):
            total[sample] = values[atom, sample] - total[sample] / np.float32(actions)
        for action in range(actions):
            for sample in range(size):
                logits[action, atom, sample] = advantages[uint64(action * atoms + atom), sample] + total[sample]
    return logits


@kernel
def _softmax(logits: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns log Σ exp(logits)."""
    largest, total = logits.max(), 0.0
    for atom in range(len(logits)):
        probabilities[atom] = np.exp(logits[atom] - largest)
        total += probabilities[atom]
    for atom in range(len(logits)):
        probabilities[atom] /= total
    return largest + np.log(total)


@kernel
def categorical_loss(
    logits: np.ndarray,
    target_logits: np.ndarray,
    batch: Samples,
    support: np.ndarray,
    kl_priorities: bool,
    value_gradients: np.ndarray,
) -> Figures:
    """Shapes are those of `dueling_logits`."""
    actions, next_actions, returns, discounts, weights = batch
    size, atoms = len(actions), len(support)
    atoms_per_unit = (atoms - 1) / (support[-1] - support[0])
    priorities = np.empty(size, np.float32)
    next_probabilities, projected, predicted = np.empty((3, atoms), np.float32)
    loss, q_total, end_mass = 0.0, 0.0, 0.0
    for sample in range(size):
        _softmax(target_logits[next_actions[sample], :, sample], next_probabilities)
        projected[:] = 0
        for atom in range(atoms):
            shifted = returns[sample] + discounts[sample] * support[atom]
            position = min(max(0.0, (shifted - support[0]) * atoms_per_unit), atoms - 1.0)
            lower = min(int(position), atoms - 2)
            projected[lower] += next_probabilities[atom] * (lower + 1 - position)
            projected[lower + 1] += next_probabilities[atom] * (position - lower)

        taken = logits[actions[sample], :, sample]
        normalizer, cross_entropy, entropy = _softmax(taken, predicted), 0.0, 0.0
        for atom in range(atoms):
            cross_entropy -= projected[atom] * (taken[atom] - normalizer)
            if kl_priorities and projected[atom] > 0:
                entropy -= projected[atom] * np.log(projected[atom])
            q_total += predicted[atom] * support[atom]
            value_gradients[atom, sample] = (predicted[atom] - projected[atom]) * weights[sample] / size
        priorities[sample] = max(cross_entropy - entropy, 0.0)
        loss += weights[sample] * cross_entropy
        end_mass += predicted[0] + predicted[-1]
    return priorities, loss / size, q_total / size, end_mass / size


@summing_kernel
def quantile_loss(
    quantiles: np.ndarray, target_quantiles: np.ndarray, batch: Samples, value_gradients: np.ndarray
) -> Figures:
    """Shapes are those of `dueling_logits`."""
    actions, next_actions, returns, discounts, weights = batch
    size, count, one = len(actions), quantiles.shape[1], np.float32(1)
    priorities, targets = np.empty(size, np.float32), np.empty(count, np.float32)
    loss, q_total = 0.0, 0.0
    for sample in range(size):
        for index in range(count):
            targets[index] = returns[sample] + discounts[sample] * target_quantiles[next_actions[sample], index, sample]
        taken = quantiles[actions[sample], :, sample]
        for index in range(count):
            fraction, quantile, slope, penalty = np.float32((index + 0.5) / count), taken[index], ZERO, ZERO
            for other in range(count):
                error = targets[other] - quantile
                asymmetry, clipped = one - fraction if error < 0 else fraction, min(max(error, -one), one)
                slope -= asymmetry * clipped
                penalty += asymmetry * clipped * (error - clipped / np.float32(2))  # Huber's loss
            value_gradients[index, sample] = slope / count * weights[sample] / size
            loss += weights[sample] * penalty / count
        priorities[sample] = abs(targets.mean() - taken.mean())
        q_total += taken.mean()
    return priorities, loss / size, q_total / size, 0.0


@kernel
def back_through_dueling(value_gradients: np.ndarray, actions: np.ndarray, advantage_gradients: np.ndarray) -> None:
    """An advantage counts in full for its own action, and against every action through the mean."""
    size, atoms = len(actions), len(value_gradients)
    action_count, shares = len(advantage_gradients) // atoms, np.empty(size, np.float32)
    for action in range(action_count):
        for sample in range(size):
            shares[sample] = (actions[sample] == action) - 1 / action_count
        for atom in range(atoms):
            for sample in range(size):
                advantage_gradients[uint64(action * atoms + atom), sample] = (
                    shares[sample] * value_gradients[atom, sample]
                )


@kernel
def split_gradients(gradients: np.ndarray, value_gradients: np.ndarray) -> None:
    """As above, from `gradients` for every action's outputs, which become those of the advantages."""
    by_action = gradients.reshape(-1, value_gradients.size)
    totals = value_gradients.reshape(-1)
    totals[:] = 0
    for each in by_action:
        totals += each
    means = totals / np.float32(len(by_action))
    for each in by_action:
        each -= means
