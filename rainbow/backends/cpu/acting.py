"""From a few samples' features to their best actions in one kernel, for networks so small that calls cost the most."""

import numpy as np

from rainbow.backends.cpu.arrays import ZERO, relu, summing_kernel

Formed = tuple[np.ndarray, ...]  # a stream's noisy hidden weight and bias, and then those of its output layer


@summing_kernel
def _dense(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, activate: bool) -> np.ndarray:
    outputs = np.empty((len(inputs), len(weight)), np.float32)
    for unit in range(len(weight)):
        for sample in range(len(inputs)):
            total = ZERO
            for term in range(weight.shape[1]):
                total += weight[unit, term] * inputs[sample, term]
            total += bias[0, unit]
            outputs[sample, unit] = relu(total) if activate else total
    return outputs


@summing_kernel
def few_q_values(features: np.ndarray, value: Formed, advantage: Formed, support: np.ndarray) -> np.ndarray:
    """[samples, features] → [actions, samples]"""
    values = _dense(_dense(features, value[0], value[1], True), value[2], value[3], False)
    advantages = _dense(_dense(features, advantage[0], advantage[1], True), advantage[2], advantage[3], False)
    atoms = len(support)
    actions = advantages.shape[1] // atoms
    q_values = np.empty((actions, len(features)), np.float32)
    for sample in range(len(features)):
        by_action, shared = advantages[sample].reshape(actions, atoms), values[sample]
        for action in range(actions):
            for atom in range(atoms):
                shared[atom] -= by_action[action, atom] / np.float32(actions)
        for action, logits in enumerate(by_action):
            logits += shared
            largest, total, weighted = logits.max(), ZERO, ZERO
            for atom in range(atoms):
                odds = np.exp(logits[atom] - largest)
                total, weighted = total + odds, weighted + odds * support[atom]
            q_values[action, sample] = weighted / total
    return q_values
