"""The learner's own acting and updates, fed through pinned memory and replayed as CUDA graphs.

No method whose name opens with `start` waits for the device. There may be two actings, and two downloads of results,
under way.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.batches import TensorBatch, batch_arrays, dummy_batch
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import Arrays
from rainbow.backends.cuda.device_frames import DeviceFrames, as_bytes, as_frames
from rainbow.backends.cuda.graphs import Work, capture
from rainbow.backends.cuda.python_values import changed_value, python_values
from rainbow.backends.cuda.transfers import Download, Upload
from rainbow.backends.plain import PlainBackend
from rainbow.backends.self_check import switch_with_self_check
from rainbow.replay.memory import Batch, Future

Moves = tuple[bool, ...]  # for each of some updates in a row: whether the target network moves after it
_ONE_UPDATE: Moves = (False,)


class CudaBackend(PlainBackend):
    """It has three graphs: one acts, one makes all the updates of a usual round, and one makes a single update."""

    name = "cuda-eager"

    def __init__(
        self,
        learner: Learner,
        num_envs: int,
        frames: DeviceFrames | None = None,
        slots: int = 1,
        usual_moves: Moves = _ONE_UPDATE,
    ) -> None:
        """It holds `slots` batches at a time. With `frames`, a batch has row numbers of those in place of stacks."""
        super().__init__(learner)
        self._num_envs, self._frames, self.slots, self._usual_moves = num_envs, frames, slots, usual_moves
        network, device = learner.online, learner.device
        self._layout = layout = network.layout
        learner.acting_precision = learner.settings.precision  # the emulators wait for it

        frame_bytes = math.prod(layout.frame_shape) * layout.frame_dtype.itemsize
        self._stacks = torch.zeros((num_envs, network.settings.history, frame_bytes), dtype=torch.uint8, device=device)
        self._acted_on = torch.zeros_like(self._stacks[:, -1])  # the newest frames of the acting before the last
        newest = np.zeros((num_envs, *layout.frame_shape), layout.frame_dtype)
        self._seen = Upload({"frames": newest, "goes_on": np.zeros(num_envs, np.uint8)}, device)

        batch = dummy_batch(network, learner.settings.batch_size, learner.extras.future_steps, np.random.default_rng(0))
        self._batches = Upload(_for_upload(*self._as_sampled(*batch), slots), device)
        self._noises = learner.noise.normals.new_zeros((slots, *learner.noise.normals.shape))  # after each update
        self._results: Tensor | None = None  # a row for each slot
        self._metric_names: list[str] = []
        self._action_download, self._result_download = Download(), Download()

        self._acting_graph: Work | None = None
        self._update_graphs: dict[Moves, Work] = {}
        self._frozen_values: dict[str, object] = {}
        self._parts_may_have_changed = False

    def switch_to_graphs(self) -> None:
        def switch_on() -> None:
            self._acting_graph = capture(self._acting)
            for moves in dict.fromkeys([self._usual_moves, _ONE_UPDATE]):
                self._update_graphs[moves] = capture(lambda moves=moves: self._updates(moves))  # type: ignore[misc]
            self.name = "cuda-graphs"

        switch_with_self_check(self, self._num_envs, switch_on, self._drop_graphs, "CUDA graphs", "--no-fast-path")
        self._frozen_values = python_values(self.learner)

    def look_for_changed_parts(self) -> None:
        """Before the next acting, as a callback may be about to change a number that a user's part reads."""
        self._parts_may_have_changed = bool(self._update_graphs and self._frozen_values)

    def act(self, stacks: np.ndarray) -> np.ndarray:
        self.load_stacks(np.roll(stacks, 1, axis=1))  # acting moves them on
        return self.start_acting(stacks[:, -1], np.zeros(len(stacks), bool))[1]()

    def start_acting(self, frames: np.ndarray, ended: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        """Moves the stacks on, and acts on them. Gives a copy of `frames`, which outlasts one more call, and a wait."""
        if self._parts_may_have_changed and (name := changed_value(self._frozen_values, python_values(self.learner))):
            warnings.warn(f"training goes on without CUDA graphs, and is slower: {name} has changed", stacklevel=2)
            self._drop_graphs()
        self._parts_may_have_changed = False
        seen = self._seen.arrays
        seen["frames"][...], seen["goes_on"][...] = frames, ~ended
        self._seen.send()
        with self.learner.seeding.next():
            return seen["frames"], self._action_download.start((self._acting_graph or self._acting)())

    def offer_frames(self) -> None:
        """The replay's next frames are those of the acting before the last, so they need not be uploaded again."""
        if self._frames:
            self._frames.take_next_from(self._acted_on)

    def stacks(self) -> np.ndarray:
        return as_frames(self._stacks, self._layout.frame_shape, self._layout.frame_dtype).cpu().numpy().copy()

    def load_stacks(self, stacks: np.ndarray) -> None:
        self._stacks.copy_(as_bytes(torch.from_numpy(stacks.copy()), leading_axes=2))

    def stack_buffer(self, slot: int) -> np.ndarray:
        """The replay may gather that slot's stacks straight into this."""
        return self._batches.arrays["stacks"][slot]

    def stage(self, slot: int, batch: Batch, future: Future | None, lr_scale: float) -> None:
        staged = self._batches.arrays
        targets = staged | {"obs": staged["stacks"][:, 0], "next_obs": staged["stacks"][:, 1]}
        for name, array in batch_arrays(batch, future).items():
            targets[name][slot] = array  # costs nothing where it is the `stack_buffer` itself
        staged["lr_scale"][slot] = lr_scale

    def send_batches(self) -> None:
        self._batches.send()

    def start_updates(self, slots: range) -> None:
        """As `Learner.update` for each, in order. A graph would freeze the counts and the noise's seeds."""
        moves = tuple(self.learner.count_update() for _ in slots)
        self.learner.noise.draw_ahead(self._noises[slots.start : slots.stop])
        if slots.start == 0 and moves == self._usual_moves:
            self._run(moves, 0)
            return
        for slot, moves_target in zip(slots, moves, strict=True):
            for each in (*self._batches.tensors.values(), self._noises) if slot else ():
                each[0].copy_(each[slot])  # which is where a single update reads
            self._run(_ONE_UPDATE, slot)
            if moves_target:
                self.learner.move_target()

    def start_download(self, count: int) -> Callable[[], list[UpdateResult[np.ndarray, float]]]:
        """Of the results of the first `count` slots."""
        assert self._results is not None
        wait = self._result_download.start(self._results)
        return lambda: [self._unpack(row) for row in wait()[:count]]

    def update(
        self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0
    ) -> UpdateResult[np.ndarray, float]:
        """With stacks, and not row numbers."""
        return self._update_on([(batch, future, lr_scale)])[0]

    def try_out(self, make_batch: Callable[[], tuple[Batch, Future | None]], lr_scale: float) -> np.ndarray:
        """A usual round, and then a single update. Only the last moves the weights, or rounding would build up."""
        learner, moves = self.learner, self._usual_moves
        if True in moves:
            learner.target_copied_at = learner.updates + moves.index(True) + 1 - learner.settings.target_period_updates
        results = self._update_on([(*make_batch(), 0.0) for _ in moves]) if moves != _ONE_UPDATE else []
        return np.concatenate([each.priorities for each in [*results, self.update(*make_batch(), lr_scale)]])

    def _update_on(self, batches: list[tuple[Batch, Future | None, float]]) -> list[UpdateResult[np.ndarray, float]]:
        for slot, (batch, future, lr_scale) in enumerate(batches):
            self.stage(slot, *self._as_sampled(batch, future), lr_scale)
        self.send_batches()
        with self.learner.seeding.next():
            self.start_updates(range(len(batches)))
        return self.start_download(len(batches))()

    def _as_sampled(self, batch: Batch, future: Future | None) -> tuple[Batch, Future | None]:
        """A batch of stacks, in the form in which the replay would give it."""
        if (frames := self._frames) is None:
            return batch, future

        def uploaded(stacks: np.ndarray) -> np.ndarray:
            shape = stacks.shape[: -len(self._layout.frame_shape)]
            return frames.upload(stacks.reshape(math.prod(shape), -1).view(np.uint8)).reshape(shape)

        batch = batch._replace(obs=uploaded(batch.obs), next_obs=uploaded(batch.next_obs))
        return batch, future._replace(obs=uploaded(future.obs)) if future else None

    def _drop_graphs(self) -> None:
        self._acting_graph, self._update_graphs, self.name = None, {}, "cuda-eager"

    def _run(self, moves: Moves, first_slot: int) -> None:
        rows = self._update_graphs[moves]() if self._update_graphs else self._updates(moves)
        if self._results is None:
            self._results = rows.new_zeros((self.slots, rows.shape[1]))
        self._results[first_slot : first_slot + len(rows)] = rows

    def _acting(self) -> Tensor:
        seen, layout = self._seen.tensors, self._layout
        self._acted_on.copy_(self._stacks[:, -1])
        kept = self._stacks[:, 1:] * seen["goes_on"][:, None, None]
        self._stacks.copy_(torch.cat([kept, as_bytes(seen["frames"], leading_axes=1)[:, None]], 1))
        return self.learner.greedy_actions(as_frames(self._stacks, layout.frame_shape, layout.frame_dtype))

    def _updates(self, moves: Moves) -> Tensor:
        """On the first slots. Each result is one row, so that one copy brings them all back."""
        learner, rows = self.learner, []
        for slot, moves_target in enumerate(moves):
            tensors = {name: each[slot] for name, each in self._batches.tensors.items()}
            for name in tensors.keys() & {"stacks", "future_obs"}:
                tensors[name] = self._frames.stacks(tensors[name]) if self._frames else tensors[name]
            tensors["obs"], tensors["next_obs"] = tensors.pop("stacks")
            lr_scale = tensors.pop("lr_scale")
            result = learner.gradient_step(TensorBatch(**tensors), lr_scale)
            if moves_target:
                learner.move_target()
            learner.noise.normals.copy_(self._noises[slot])
            self._metric_names = list(result.metrics)
            figures = [result.loss, result.gradient_norm, *result.metrics.values()]
            rows.append(torch.cat([result.priorities, *(figure[None] for figure in figures)]))
        return torch.stack(rows)

    def _unpack(self, row: np.ndarray) -> UpdateResult[np.ndarray, float]:
        size = self.learner.settings.batch_size
        loss, gradient_norm, *metrics = row[size:].tolist()
        return UpdateResult(row[:size], loss, gradient_norm, dict(zip(self._metric_names, metrics, strict=True)))


def _for_upload(batch: Batch, future: Future | None, slots: int) -> Arrays:
    """Both stacks lie together, as the replay gathers them."""
    arrays = batch_arrays(batch, future)
    stacks = np.stack([arrays.pop("obs"), arrays.pop("next_obs")])
    arrays |= {"stacks": stacks, "lr_scale": np.ones((), np.float32)}
    return {name: np.stack([array] * slots) for name, array in arrays.items()}
