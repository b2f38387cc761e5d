"""The learner's own update and acting, fed through pinned memory and replayed as CUDA graphs."""

import copy
import itertools
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.batches import TensorBatch, batch_arrays, made_up_batch, made_up_stacks
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.agent.paths import PendingUpdate, PlainPath
from rainbow.agent.weights import to_arrays
from rainbow.archive import Arrays, State
from rainbow.replay.memory import Batch, Future

# The settings that graphs are known to follow. A graph would freeze whatever a user's part works out in Python.
IMPLEMENTED = frozenset({
    "history", "torso", "first_padding", "hidden_units", "dueling", "distributional", "atoms", "value_min", "value_max",
    "noisy", "noise_sigma", "batch_size", "learning_rate", "adam_epsilon", "max_gradient_norm", "target_period_updates",
    "double", "priority_signal", "pal", "pal_exponent", "pal_threshold", "tf32", "deterministic", "initial_weights",
})  # fmt: skip

_ALIGNMENT = 256
_WARM_UP_CALLS = 3
_TOLERANCE = 1e-2  # of the change that one update makes; cuDNN may add in another order each time

Work = Callable[[], Tensor]


def capture(work: Work) -> Work:
    """`work` as a graph. Every replay overwrites the one tensor that it returns. Capturing runs `work` for real."""
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(_WARM_UP_CALLS):
            work()
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side_stream):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Upload:
    """Fixed tensors on the device, filled from arrays by one copy out of pinned memory.

    There are two pinned buffers, used in turn: a copy must have finished before the second `send` after it.
    """

    def __init__(self, examples: Arrays, device: torch.device) -> None:
        sizes = [-(-example.nbytes // _ALIGNMENT) * _ALIGNMENT for example in examples.values()]

        def views(buffer: Tensor) -> dict[str, Tensor]:
            return {
                name: part[: example.nbytes].view(torch.from_numpy(example).dtype).view(example.shape)
                for part, (name, example) in zip(buffer.split(sizes), examples.items(), strict=True)
            }

        self._buffer = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
        self.tensors = views(self._buffer)
        pinned = [torch.zeros(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda") for _ in range(2)]
        self._turns = itertools.cycle([(buffer, to_arrays(views(buffer))) for buffer in pinned])

    def send(self, arrays: Arrays) -> None:
        pinned, views = next(self._turns)
        for name, view in views.items():
            view[...] = arrays[name]
        self._buffer.copy_(pinned, non_blocking=True)


class CudaPath(PlainPath):
    """At most two updates may be under way: wait for the result of one before starting the second after it."""

    name = "cuda-eager"
    runs_ahead = True

    def __init__(self, learner: Learner, num_envs: int, graphs: bool) -> None:
        super().__init__(learner)
        self._num_envs = num_envs
        batch, stacks = self._made_up_inputs(seed=0)
        self._batch, self._stacks = Upload(batch, learner.device), Upload(stacks, learner.device)
        self._metric_names: list[str] = []
        self._rate_share = 1.0
        self._run_update: Work = self._packed_update
        self._run_acting: Work = lambda: learner.greedy_actions(self._stacks.tensors["stacks"])
        if graphs:
            self._switch_to_graphs()

    def act(self, stacks: np.ndarray) -> np.ndarray:
        self._stacks.send({"stacks": stacks})
        return self._run_acting().cpu().numpy()

    def start_update(self, batch: Batch, future: Future | None = None, rate_share: float = 1.0) -> PendingUpdate:
        self._batch.send(batch_arrays(batch, future))
        self._rate_share = rate_share  # always 1 with graphs, which would freeze it
        packed = self._run_update().to("cpu", non_blocking=True, copy=True)  # into pinned memory
        on_cuda = self.learner.device.type == "cuda"  # the tests run everything but the capture on a CPU
        arrived = torch.cuda.current_stream().record_event() if on_cuda else None
        # Outside the graph, which would freeze the counts and the seed.
        self.learner.count_update()
        self.learner.redraw_noise()

        def result() -> UpdateResult[np.ndarray, float]:
            if arrived is not None:
                arrived.synchronize()
            return self._unpack(packed.numpy())

        return result

    def _packed_update(self) -> Tensor:
        """The result as one tensor, so that one copy brings it back."""
        result = self.learner.descend(TensorBatch(**self._batch.tensors), self._rate_share)
        self._metric_names = list(result.metrics)
        figures = torch.stack([result.loss, result.gradient_norm, *result.metrics.values()])
        return torch.cat([result.priorities, figures])

    def _unpack(self, packed: np.ndarray) -> UpdateResult[np.ndarray, float]:
        priorities, figures = np.split(packed, [self.learner.settings.batch_size])
        loss, gradient_norm, *metrics = figures.tolist()
        return UpdateResult(priorities.copy(), loss, gradient_norm, dict(zip(self._metric_names, metrics, strict=True)))

    def _switch_to_graphs(self) -> None:
        """Capture, and keep the graphs only if they do what the eager code does. The state is left as it was."""
        start = copy.deepcopy(self.learner.state_dict())
        try:
            graphs = capture(self._run_update), capture(self._run_acting)
            expected, actual = self._trial(start, self._run_update, self._run_acting), self._trial(start, *graphs)
            for name, change in expected.items():
                if not np.linalg.norm(actual[name] - change) <= _TOLERANCE * np.linalg.norm(change) + 1e-7:
                    raise RuntimeError(f"a graph update differs from an eager one in {name}")
        except RuntimeError as error:
            warnings.warn(f"CUDA graphs are off, so training is slower: {error}", stacklevel=2)
        else:
            self._run_update, self._run_acting = graphs
            self.name = "cuda-graphs"
        self.load_state_dict(start)

    def _trial(self, start: State, run_update: Work, run_acting: Work) -> Arrays:
        """All that acting and one update give and change, with inputs and noise that the capture never saw."""
        self.load_state_dict(start)
        self.redraw_noise()
        batch, stacks = self._made_up_inputs(seed=1)
        self._batch.send(batch)
        self._stacks.send(stacks)
        outcome = {"the actions": run_acting().cpu().numpy().copy(), "the losses": run_update().cpu().numpy().copy()}
        after = self.learner.state_dict()
        for group in ("online", "first_moments"):
            outcome |= {f"{group} {name}": after[group][name] - before for name, before in start[group].items()}
        return outcome

    def _made_up_inputs(self, seed: int) -> tuple[Arrays, Arrays]:
        learner, generator = self.learner, np.random.default_rng(seed)
        batch = made_up_batch(learner.online, learner.settings.batch_size, learner.objective.future_steps, generator)
        return batch_arrays(*batch), {"stacks": made_up_stacks(learner.online, (self._num_envs,), generator)}
