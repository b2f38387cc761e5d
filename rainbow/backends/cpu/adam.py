"""Clipping, weight decay and Adam, in one pass over each tensor.

With W = μ + σ·(f_out f_inᵀ), the gradient of μ is that of W, and the gradient of σ is that times the noise.
So only W's gradient is stored, and the pass that moves μ and σ also forms the next W while they are in cache.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rainbow.agent.optimiser import ADAM_BETAS
from rainbow.backends.cpu.arrays import ZERO, kernel, summing_kernel
from rainbow.settings.algorithm import LearnerSettings

_FIRST_RATE, _SECOND_RATE = (np.float32(1 - beta) for beta in ADAM_BETAS)
_SECOND_BETA = np.float32(ADAM_BETAS[1])

Trained = tuple[np.ndarray, ...]  # matrices: the values, and Adam's first and second moments
Factors = tuple[np.ndarray, np.ndarray]  # the noise of a matrix: one factor for each row, and one for each column


class AdamStep(NamedTuple):
    clipping: np.float32
    size: np.float32
    second_correction: np.float32
    epsilon: np.float32
    kept_share: np.float32  # of each weight, after the decay

    def of(self, parameter: Tensor, rate_factor: float = 1.0) -> "AdamStep":
        if parameter.ndim < 2:
            return self._replace(kept_share=np.float32(1))
        return self if rate_factor == 1 else self._replace(size=self.size * np.float32(rate_factor))


def adam_step(settings: LearnerSettings, number: int, lr_scale: float, gradient_norm: float) -> AdamStep:
    clipping = min(1.0, settings.max_gradient_norm / (gradient_norm + 1e-6))  # as in torch's clip_grad_norm_
    rate = settings.learning_rate * lr_scale
    size = rate / (1 - ADAM_BETAS[0] ** number)
    second_correction = 1 / math.sqrt(1 - ADAM_BETAS[1] ** number)
    kept_share = 1 - rate * settings.weight_decay
    return AdamStep(*np.array([clipping, size, second_correction, settings.adam_epsilon, kept_share], np.float32))


@summing_kernel
def squared_norm(gradient: np.ndarray) -> float:
    values, total = gradient.reshape(-1), ZERO
    for index in range(len(values)):  # a loop over the values themselves is not vectorised
        total += values[index] * values[index]
    return float(total)


@summing_kernel
def noisy_squared_norm(gradient: np.ndarray, factors: Factors) -> float:
    """Of the gradients of μ and σ together."""
    row_factors, column_factors = factors
    total = 0.0
    for row in range(len(gradient)):
        plain, scaled = ZERO, ZERO
        for column in range(len(column_factors)):
            plain += gradient[row, column] ** 2
            scaled += (gradient[row, column] * column_factors[column]) ** 2
        total += plain + scaled * row_factors[row] ** 2
    return total


@kernel
def _move_row(trained: Trained, row: int, gradient: np.ndarray, step: AdamStep) -> None:
    values, first_moments, second_moments = trained[0][row], trained[1][row], trained[2][row]
    for column in range(len(values)):
        clipped = gradient[column] * step.clipping
        first = first_moments[column] + _FIRST_RATE * (clipped - first_moments[column])
        second = _SECOND_BETA * second_moments[column] + _SECOND_RATE * clipped * clipped
        first_moments[column], second_moments[column] = first, second
        change = step.size * first / (np.sqrt(second) * step.second_correction + step.epsilon)
        values[column] = values[column] * step.kept_share - change


@kernel
def _form_row(mean: np.ndarray, sigma: np.ndarray, factors: Factors, row: int, out: np.ndarray) -> None:
    row_factor, column_factors = factors[0][row], factors[1]
    for column in range(len(column_factors)):
        out[row, column] = mean[row, column] + sigma[row, column] * (row_factor * column_factors[column])


@kernel
def form_noisy(mean: np.ndarray, sigma: np.ndarray, factors: Factors, out: np.ndarray) -> None:
    for row in range(len(out)):
        _form_row(mean, sigma, factors, row, out)


@kernel
def move(trained: Trained, gradient: np.ndarray, step: AdamStep) -> None:
    for row in range(len(gradient)):
        _move_row(trained, row, gradient[row], step)


@kernel
def move_noisy(
    mean: Trained,
    sigma: Trained,
    gradient: np.ndarray,
    factors: Factors,
    step: AdamStep,
    next_factors: Factors,
    out: np.ndarray,
) -> None:
    row_factors, column_factors = factors
    sigma_gradient = np.empty_like(column_factors)
    for row in range(len(gradient)):
        _move_row(mean, row, gradient[row], step)
        for column in range(len(column_factors)):
            sigma_gradient[column] = gradient[row, column] * (row_factors[row] * column_factors[column])
        _move_row(sigma, row, sigma_gradient, step)
        _form_row(mean[0], sigma[0], next_factors, row, out)
