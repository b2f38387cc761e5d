"""The order of the fast update. Each stage has two independent halves, so a second thread changes no result."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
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
from rainbow.backends.cpu.heads import AutogradLoss, HandWrittenLoss, best_actions, joined, q_values
from rainbow.backends.cpu.shifts import shifted
from rainbow.backends.cpu.streams import StreamPass
from rainbow.backends.cpu.torsos import Torsos
from rainbow.replay.memory import Batch, Future

ADVANTAGE, VALUE = 0, 1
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
        rows = 2 * size if settings.double else size
        self._streams = _stream_passes(network, rows, size)
        self._target_streams = _stream_passes(learner.target, size, size)
        self._features, self._target_features = (buffer(each, network.feature_count) for each in (rows, size))
        # s′ is there to choose an action. Where Q is a mean of outputs, the value stream adds the same to each action.
        self._value_rows = size if network.settings.head_kind in ("scalar", "qr-dqn") else rows
        loss = HandWrittenLoss if HandWrittenLoss.covers(learner) else AutogradLoss
        self._head_loss = loss(learner, self._streams, self._target_streams)

        self._acting_streams = self._target_streams if settings.act_with_target else self._streams
        self._acting_features = buffer(num_envs, network.feature_count)
        self._support = network.q_head.get_buffer("support").numpy() if network.settings.is_categorical else None
        is_small = "image" not in network.layout.kinds and num_envs <= _MOST_ENVS_IN_ONE_KERNEL
        self._acts_in_one_kernel = is_small and network.settings.dueling and self._support is not None

        # A user's head may have parameters. Autograd gives their gradients, and the learner's own Adam moves them.
        self._head_parameters = [each for name, each in optimiser.parameters.items() if name.startswith("q_head.")]
        by_hand = {name: each for name, each in optimiser.parameters.items() if not name.startswith("q_head.")}
        self._is_by_hand = np.array([name in by_hand for name in optimiser.parameters])
        self._adam_steps, self._rate_factor = optimiser.steps.numpy(), optimiser.rate_factor
        self._trained = {
            parameter: tuple(map(as_matrix, (parameter, optimiser.first_moments[name], optimiser.second_moments[name])))
            for name, parameter in by_hand.items()
        }
        self._torso_tensors = list(network.torso.parameters())
        self._torso_gradients = [buffer(*as_matrix(tensor).shape) for tensor in self._torso_tensors]

        self._second_thread = (
            ThreadPoolExecutor(1, initializer=_start_second_thread, initargs=(threads,)) if threads > 1 else None
        )
        self._derive_weights()
        self._compile_kernels()

    def act(self, stacks: np.ndarray) -> np.ndarray:
        if self._settings.act_with_target:  # each update forms these anew, under the target's own noise
            for stream in self._acting_streams:
                stream.form(self._factors[ONLINE])
        self._torsos.acting_obs.find(stacks)
        self._torsos.acting.forward()
        self._torsos.acting.write_features(self._acting_features)
        features, streams, network = self._acting_features, self._acting_streams, self.learner.acting
        with self.learner.seeding.next(may_draw=bool(network.settings.own_parts)):
            if self._acts_in_one_kernel:
                values = few_q_values(features, streams[VALUE].formed, streams[ADVANTAGE].formed, self._support)
            else:
                outputs = [np.ascontiguousarray(each.forward_few(features).T) for each in streams]
                values = q_values(network, joined(network, *outputs))
        return best_actions(network, values, stacks)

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
        self._forward(batch)
        if isinstance(self._head_loss, HandWrittenLoss):  # a user's head may keep statistics of what it sees
            self._loss(batch)
        self._backward()

    def _gradient_step(self, batch: Batch, lr_scale: float) -> UpdateResult[np.ndarray, float]:
        self._forward(batch := self._augmented(batch))
        priorities, loss, metrics = self._loss(batch)
        norm = self._backward()
        self._adam_steps += self._is_by_hand  # these are all equal, as each moves in every update
        self._move_weights(step := adam.adam_step(self._settings, int(self._adam_steps[0]), lr_scale, norm))
        if self._head_parameters:
            with torch.no_grad():
                self.learner.optimiser.step(lr_scale, torch.tensor(1 / step.clipping))
        return UpdateResult(priorities, loss, norm, metrics)

    def _augmented(self, batch: Batch) -> Batch:
        if self._settings.augmentation != "shift":
            return batch
        pixels = self._settings.shift_pixels
        return batch._replace(obs=shifted(batch.obs, pixels), next_obs=shifted(batch.next_obs, pixels))

    def _forward(self, batch: Batch) -> None:
        self._side_by_side(partial(self._see_obs, batch.obs), partial(self._see_next_obs, batch.next_obs))
        self._streams_forward()

    def _loss(self, batch: Batch) -> tuple[np.ndarray, float, dict[str, float]]:
        return self._head_loss(batch)

    def _backward(self) -> float:
        """Returns the norm of all the gradients."""
        self._back_to_features()
        squares = self._side_by_side(self._back_through_torso, self._back_to_stream_weights)
        of_head = [each.grad.square().sum().item() for each in self._head_parameters if each.grad is not None]
        return math.sqrt(sum([*squares, *of_head]))

    def _see_obs(self, obs: np.ndarray) -> None:
        torsos = self._torsos
        torsos.obs.find(obs)
        torsos.online.forward()
        torsos.online.write_features(self._features[: len(obs)])
        for stream in self._target_streams:  # here, because the other half may have two torsos to run
            stream.form(self._factors[TARGET])

    def _see_next_obs(self, next_obs: np.ndarray) -> None:
        torsos = self._torsos
        torsos.next_obs.find(next_obs)
        if self._settings.double:
            torsos.next_online.forward()
            torsos.next_online.write_features(self._features[len(next_obs) :])
        torsos.target.forward()
        torsos.target.write_features(self._target_features)

    def _streams_forward(self) -> None:
        def forward(stream: int) -> None:
            self._target_streams[stream].forward(self._target_features)
            self._streams[stream].forward(self._features[: self._value_rows if stream == VALUE else None])

        self._for_each_stream(forward)

    def _back_to_features(self) -> None:
        self._for_each_stream(lambda stream: self._streams[stream].back_to_features())

    def _back_through_torso(self) -> float:
        gradients = reduce(np.add, (stream.feature_gradients for stream in self._streams))
        self._torsos.online.backward(gradients[:, : self._features.shape[1]], self._torso_gradients)
        return sum(map(adam.squared_norm, self._torso_gradients))

    def _back_to_stream_weights(self) -> float:
        features = self._features[: self._settings.batch_size]
        return sum(stream.back_to_weights(features, self._factors[ONLINE]) for stream in self._streams)

    def _move_weights(self, step: adam.AdamStep) -> None:
        used_factors = self._factors[ONLINE]
        self._factors = noise_factors(self.learner.noise.upcoming()).numpy()

        def move(streams: list[StreamPass]) -> None:
            for matrix in (each for stream in streams for each in stream.matrices):
                matrix.move(self._trained.__getitem__, used_factors, step, self._factors[ONLINE])

        def move_the_rest() -> None:
            move(self._streams[VALUE:])
            for tensor, gradient in zip(self._torso_tensors, self._torso_gradients, strict=True):
                adam.move(self._trained[tensor], gradient, step.of(tensor, self._rate_factor(tensor)))
            self._torsos.refresh(self.learner.online)

        self._side_by_side(partial(move, self._streams[:VALUE]), move_the_rest)

    def _derive_weights(self) -> None:
        self._torsos.refresh(self.learner.online)
        self._torsos.refresh(self.learner.target)
        self._form_online_weights()

    def _form_online_weights(self) -> None:
        self._factors = noise_factors(self.learner.noise.normals).numpy()
        for stream in self._streams:
            stream.form(self._factors[ONLINE])

    def _for_each_stream(self, work: Callable[[int], None]) -> None:
        if len(self._streams) > VALUE:
            self._side_by_side(partial(work, ADVANTAGE), partial(work, VALUE))
        else:
            work(ADVANTAGE)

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
    return [StreamPass(cast(Stream, stream), columns, batch_size) for stream in network.streams]
