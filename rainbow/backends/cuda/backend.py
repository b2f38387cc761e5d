"""The learner's own update and acting, fed through pinned memory and replayed as CUDA graphs."""

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.batches import TensorBatch, batch_arrays, dummy_batch, dummy_stacks
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import Arrays
from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.backends.cuda.graphs import Work, capture
from rainbow.backends.cuda.transfers import Download, Upload
from rainbow.backends.plain import PlainBackend
from rainbow.backends.protocol import PendingUpdate
from rainbow.backends.self_check import switch_with_self_check
from rainbow.replay.memory import Batch, Future

# The settings that graphs are known to follow. A graph would freeze whatever a user's part works out in Python.
IMPLEMENTED = frozenset({
    "history", "torso", "first_padding", "hidden_units", "dueling", "distributional", "atoms", "value_min", "value_max",
    "noisy", "noise_sigma", "batch_size", "learning_rate", "adam_epsilon", "max_gradient_norm", "target_period_updates",
    "double", "priority_signal", "pal", "pal_exponent", "pal_threshold", "tf32", "deterministic", "initial_weights",
    "learning_rate_decay", "compile", "torso_width", "pooled_size", "layer_norm", "spectral_norm", "min_max_features",
    "shared_hidden", "quantiles", "weight_decay", "target_rate", "act_with_target", "munchausen", "munchausen_scale",
    "munchausen_temperature", "auxiliary_loss", "spr_steps", "spr_weight", "spr_batch_norm", "augmentation",
    "first_learning_rate", "shift_pixels", "head", "adaptive_range", "standardise", "precision", "input_rate_factor",
})  # fmt: skip


class CudaBackend(PlainBackend):
    """At most two updates may be under way: wait for the result of one before sampling for the second after it."""

    name = "cuda-eager"
    runs_ahead = True

    def __init__(self, learner: Learner, num_envs: int, frames: DeviceFrames | None = None) -> None:
        """With `frames`, a batch holds indices into those in place of its stacks."""
        super().__init__(learner)
        self._num_envs, self._frames = num_envs, frames
        generator = np.random.default_rng(0)
        batch = dummy_batch(learner.online, learner.settings.batch_size, learner.extras.future_steps, generator)
        self._batch = Upload(_for_upload(*self.as_sampled(*batch)), learner.device)
        self._stacks = Upload({"stacks": dummy_stacks(learner.online, (num_envs,), generator)}, learner.device)
        self._results = Download()
        self._metric_names: list[str] = []
        self._update_graph: Work | None = None
        self._acting_graph: Work | None = None

    def switch_to_graphs(self) -> None:
        def switch_on() -> None:
            self._update_graph, self._acting_graph = capture(self._packed_update), capture(self._acting)
            self.name = "cuda-graphs"

        def switch_off() -> None:
            self._update_graph = self._acting_graph = None
            self.name = "cuda-eager"

        switch_with_self_check(self, self._num_envs, switch_on, switch_off, "CUDA graphs", "--no-fast-path")

    def act(self, stacks: np.ndarray) -> np.ndarray:
        self._stacks.arrays["stacks"][...] = stacks
        self._stacks.send()
        with self.learner.seeding.next():
            return (self._acting_graph or self._acting)().cpu().numpy().copy()

    def stack_buffer(self) -> np.ndarray | None:
        return self._batch.arrays["stacks"]

    def start_update(self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0) -> PendingUpdate:
        staged = self._batch.arrays
        targets = staged | dict(zip(("obs", "next_obs"), staged["stacks"], strict=True))
        for name, array in batch_arrays(batch, future).items():
            targets[name][...] = array  # costs nothing where it is the `stack_buffer` itself
        staged["lr_scale"][...] = lr_scale
        self._batch.send()
        # The graph holds the gradient step alone, as it would freeze the counts and the noise's seed.
        wait = self.learner.update(lambda: self._results.start((self._update_graph or self._packed_update)()))
        return lambda: self._unpack(wait())

    def as_sampled(self, batch: Batch, future: Future | None) -> tuple[Batch, Future | None]:
        if (frames := self._frames) is None:
            return batch, future

        def uploaded(stacks: np.ndarray) -> np.ndarray:
            shape = stacks.shape[: -len(self.learner.online.layout.frame_shape)]
            return frames.upload(stacks.reshape(np.prod(shape), -1).view(np.uint8)).reshape(shape)

        batch = batch._replace(obs=uploaded(batch.obs), next_obs=uploaded(batch.next_obs))
        return batch, future._replace(obs=uploaded(future.obs)) if future else None

    def _acting(self) -> Tensor:
        return self.learner.greedy_actions(self._stacks.tensors["stacks"])

    def _packed_update(self) -> Tensor:
        """The result as one tensor, so that one copy brings it back."""
        tensors = dict(self._batch.tensors)
        if self._frames:
            tensors |= {name: self._frames.stacks(tensors[name]) for name in tensors.keys() & {"stacks", "future_obs"}}
        tensors["obs"], tensors["next_obs"] = tensors.pop("stacks")
        lr_scale = tensors.pop("lr_scale")
        result = self.learner.gradient_step(
            TensorBatch(**tensors), lr_scale if self.learner.settings.rate_varies else 1.0
        )
        self._metric_names = list(result.metrics)
        figures = [result.loss, result.gradient_norm, *result.metrics.values()]
        return torch.cat([result.priorities, *(figure[None] for figure in figures)])

    def _unpack(self, packed: np.ndarray) -> UpdateResult[np.ndarray, float]:
        size = self.learner.settings.batch_size
        loss, gradient_norm, *metrics = packed[size:].tolist()
        return UpdateResult(packed[:size], loss, gradient_norm, dict(zip(self._metric_names, metrics, strict=True)))


def _for_upload(batch: Batch, future: Future | None) -> Arrays:
    """Both stacks lie together, as the replay gathers them."""
    arrays = batch_arrays(batch, future)
    stacks = np.stack([arrays.pop("obs"), arrays.pop("next_obs")])
    return arrays | {"stacks": stacks, "lr_scale": np.ones((), np.float32)}
