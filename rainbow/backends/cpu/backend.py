"""The order of the fast update. Each stage has two independent halves, so a second thread changes no result."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from rainbow.agent.learner import Learner, UpdateResult
from rainbow.agent.nets.layers import noise_factors
from rainbow.agent.network import Network, Stream
from rainbow.agent.noise import ONLINE, TARGET
from rainbow.agent.optimiser import Adam
from rainbow.agent.seeding import seeded
from rainbow.archive import State
from rainbow.backends.cpu import adam
from rainbow.backends.cpu.acting import few_q_values
from rainbow.backends.cpu.arrays import as_matrix, buffer
from rainbow.backends.cpu.loss import Figures, back_through_dueling, categorical_loss, dueling_logits, quantile_loss
from rainbow.backends.cpu.shifts import shifted
from rainbow.backends.cpu.streams import StreamPass
from rainbow.backends.cpu.torsos import Torsos
from rainbow.replay.memory import Batch, Future

VALUE, ADVANTAGE = 0, 1
_MOST_ENVS_IN_ONE_KERNEL = 8  # beyond that, BLAS is quicker


class FastCpuBackend:
    """Reads and changes the tensors of the learner's two networks and its Adam, and never calls `gradient_step`."""

    name = "fast-cpu"
    _factors: np.ndarray  # f(noise), rows ONLINE and TARGET

    def __init__(
        self, learner: Learner, num_envs: int, threads: int, has_free_core: Callable[[], bool] = lambda: True
    ) -> None:
        self.learner, self._has_free_core = learner, has_free_core
        self._settings = settings = learner.settings
        optimiser = cast(Adam, learner.optimiser)
        network = learner.online
        size = settings.batch_size
        self._torsos = Torsos(network, learner.target, settings.act_with_target, size, num_envs)

        # Both online passes share one reading of the large weights: rows for obs, then rows for next_obs.
        self._streams = _stream_passes(network, 2 * size, size)
        self._target_streams = _stream_passes(learner.target, size, size)
        self._features, self._target_features = (buffer(rows, network.feature_count) for rows in (2 * size, size))

        self._acting_streams = self._target_streams if settings.act_with_target else self._streams
        self._acting_features = buffer(num_envs, network.feature_count)
        self._acts_in_one_kernel = "image" not in network.layout.kinds and num_envs <= _MOST_ENVS_IN_ONE_KERNEL

        self._support = network.q_head.get_buffer("support").numpy() if network.settings.is_categorical else None
        self._adam_steps, self._rate_factor = optimiser.steps.numpy(), optimiser.rate_factor
        self._trained = {
            parameter: tuple(map(as_matrix, (parameter, optimiser.first_moments[name], optimiser.second_moments[name])))
            for name, parameter in optimiser.parameters.items()
        }
        self._torso_tensors = list(network.torso.parameters())
        self._torso_gradients = [buffer(*as_matrix(tensor).shape) for tensor in self._torso_tensors]

        self._second_thread = (
            ThreadPoolExecutor(1, initializer=_start_second_thread, initargs=(threads,)) if threads > 1 else None
        )
        self._derive_weights()
        self._compile_kernels()

    def act(self, stacks: np.ndarray) -> np.ndarray:
        self.learner.seeding.skip()
        if self._settings.act_with_target:  # each update forms these anew, under the target's own noise
            for stream in self._acting_streams:
                stream.form(self._factors[ONLINE])
        self._torsos.acting_obs.find(stacks)
        self._torsos.acting.forward()
        self._torsos.acting.write_features(self._acting_features)
        features, streams = self._acting_features, self._acting_streams
        if self._acts_in_one_kernel and self._support is not None:
            return self._best_actions(few_q_values(features, *(each.formed for each in streams), self._support), stacks)
        outputs = (np.ascontiguousarray(each.forward_few(features).T) for each in streams)
        return self._best_actions(self._q_values(dueling_logits(*outputs)), stacks)

    def update(
        self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0
    ) -> UpdateResult[np.ndarray, float]:
        if batch.actions.min() < 0 or batch.actions.max() >= self.learner.online.action_count:
            raise ValueError(f"the batch has actions that the network lacks: {batch.actions}")
        result = self.learner.update(partial(self._gradient_step, batch, lr_scale))
        if self.learner.target_copied_at == self.learner.updates:
            self._torsos.refresh(self.learner.target)
        return result

    def redraw_noise(self) -> None:
        self.learner.noise.redraw()
        self._form_online_weights()

    def load_state_dict(self, state: State) -> None:
        self.learner.load_state_dict(state)
        self._derive_weights()

    def close(self) -> None:
        if self._second_thread:
            self._second_thread.shutdown()

    def _compile_kernels(self) -> None:
        """The first use after an install takes many seconds, which must not come between a signal and its save."""
        size, network = self._settings.batch_size, self.learner.online
        stacks = np.zeros((size, network.settings.history, *network.layout.frame_shape), network.layout.frame_dtype)
        ones = np.ones(size, np.float32)
        with seeded(0, self.learner.device):
            batch = self._augmented(Batch(stacks, np.zeros(size, np.int64), ones, ones, stacks, ones, ones))
        self._find_gradients(batch)

    def _gradient_step(self, batch: Batch, lr_scale: float) -> UpdateResult[np.ndarray, float]:
        result = self._find_gradients(self._augmented(batch))
        self._adam_steps += 1  # all are equal, as every parameter moves in every update
        self._move_weights(adam.adam_step(self._settings, int(self._adam_steps[0]), lr_scale, result.gradient_norm))
        return result

    def _augmented(self, batch: Batch) -> Batch:
        if self._settings.augmentation != "shift":
            return batch
        pixels = self._settings.shift_pixels
        return batch._replace(obs=shifted(batch.obs, pixels), next_obs=shifted(batch.next_obs, pixels))

    def _find_gradients(self, batch: Batch) -> UpdateResult[np.ndarray, float]:
        self._side_by_side(partial(self._see_obs, batch.obs), partial(self._see_next_obs, batch.next_obs))
        self._streams_forward()
        priorities, loss, q_mean, end_atom_mass = self._loss(batch)
        self._back_to_features()
        gradient_norm = math.sqrt(sum(self._side_by_side(self._back_through_torso, self._back_to_stream_weights)))
        return UpdateResult(priorities, loss, gradient_norm, {"q_mean": q_mean, "end_atom_mass": end_atom_mass})

    def _see_obs(self, obs: np.ndarray) -> None:
        torsos = self._torsos
        torsos.obs.find(obs)
        torsos.online.forward()
        torsos.online.write_features(self._features[: len(obs)])
        for stream in self._target_streams:  # here, because the other half has two torsos to run
            stream.form(self._factors[TARGET])

    def _see_next_obs(self, next_obs: np.ndarray) -> None:
        torsos = self._torsos
        torsos.next_obs.find(next_obs)
        torsos.next_online.forward()
        torsos.next_online.write_features(self._features[len(next_obs) :])
        torsos.target.forward()
        torsos.target.write_features(self._target_features)

    def _streams_forward(self) -> None:
        def forward(stream: int) -> None:
            # s′ is there to choose an action. The value stream adds the same to the mean of each action's quantiles.
            skips_next = stream == VALUE and self._support is None
            self._target_streams[stream].forward(self._target_features)
            self._streams[stream].forward(self._features[: self._settings.batch_size if skips_next else None])

        self._for_both_streams(forward)

    def _loss(self, batch: Batch) -> Figures:
        size = self._settings.batch_size
        logits = dueling_logits(*(stream.outputs for stream in self._streams))
        next_actions = self._best_actions(self._q_values(logits[:, :, size : 2 * size]), batch.next_obs)
        returns, discounts, scale, offset = batch.returns, batch.discounts, 1.0, 0.0
        if (online := self.learner.online.value_scale) and (target := self.learner.target.value_scale):
            scale, offset = online.scale.item(), online.offset.item()
            returns = (returns + discounts * target.offset.item() - offset) / scale
            discounts = discounts * (target.scale.item() / scale)
        target_logits = dueling_logits(*(stream.outputs for stream in self._target_streams))
        samples = batch.actions, next_actions, returns, discounts, batch.weights
        value_gradients, advantage_gradients = (stream.output_gradients for stream in self._streams)
        priorities, loss, q_mean, end_atom_mass = (
            quantile_loss(logits, target_logits, samples, value_gradients)
            if self._support is None
            else categorical_loss(
                logits, target_logits, samples, self._support, self._settings.priority_signal == "kl", value_gradients
            )
        )
        back_through_dueling(value_gradients, batch.actions, advantage_gradients)
        return priorities, loss, offset + scale * q_mean, end_atom_mass

    def _back_to_features(self) -> None:
        self._for_both_streams(lambda stream: self._streams[stream].back_to_features())

    def _back_through_torso(self) -> float:
        value, advantage = (stream.feature_gradients for stream in self._streams)
        self._torsos.online.backward((value + advantage)[:, : self._features.shape[1]], self._torso_gradients)
        return sum(map(adam.squared_norm, self._torso_gradients))

    def _back_to_stream_weights(self) -> float:
        features = self._features[: self._settings.batch_size]
        return sum(stream.back_to_weights(features, self._factors[ONLINE]) for stream in self._streams)

    def _move_weights(self, step: adam.AdamStep) -> None:
        used_factors = self._factors[ONLINE]
        self._factors = noise_factors(self.learner.noise.upcoming()).numpy()

        def move_stream(stream: int) -> None:
            for matrix in self._streams[stream].matrices:
                matrix.move(self._trained.__getitem__, used_factors, step, self._factors[ONLINE])
            if stream == VALUE:  # the smaller of the two
                for tensor, gradient in zip(self._torso_tensors, self._torso_gradients, strict=True):
                    own_step = step.times(self._rate_factor(tensor)) if tensor.ndim > 1 else step.without_decay()
                    adam.move(self._trained[tensor], gradient, own_step)
                self._torsos.refresh(self.learner.online)

        self._for_both_streams(move_stream)

    def _derive_weights(self) -> None:
        self._torsos.refresh(self.learner.online)
        self._torsos.refresh(self.learner.target)
        self._form_online_weights()

    def _form_online_weights(self) -> None:
        self._factors = noise_factors(self.learner.noise.normals).numpy()
        for stream in self._streams:
            stream.form(self._factors[ONLINE])

    def _q_values(self, logits: np.ndarray) -> np.ndarray:
        """[actions, atoms, batch] → [actions, batch]"""
        with np.errstate(invalid="ignore", over="ignore"):  # divergence is reported once, from the loss
            if self._support is None:
                return logits.mean(1)
            odds = np.exp(logits - logits.max(1, keepdims=True))
            return np.einsum("azb,z->ab", odds, self._support) / odds.sum(1)

    def _best_actions(self, q_values: np.ndarray, stacks: np.ndarray) -> np.ndarray:
        allowed = self.learner.online.layout.allowed(stacks)
        return (q_values if allowed is None else np.where(allowed.T, q_values, -np.inf)).argmax(0)

    def _for_both_streams(self, work: Callable[[int], None]) -> None:
        self._side_by_side(partial(work, ADVANTAGE), partial(work, VALUE))

    def _side_by_side(self, first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
        if self._second_thread is None or not self._has_free_core():
            return first(), second()
        other = self._second_thread.submit(second)
        return first(), other.result()


def torch_threads_per_half(threads: int) -> int:
    return max(1, threads // 2)


def _start_second_thread(threads: int) -> None:
    # Both settings belong to the thread that makes them.
    torch.set_num_threads(torch_threads_per_half(threads))
    torch.set_flush_denormal(True)


def _stream_passes(network: Network, columns: int, batch_size: int) -> list[StreamPass]:
    return [StreamPass(cast(Stream, stream), columns, batch_size) for stream in (network.value, network.advantage)]
