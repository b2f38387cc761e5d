"""The plain learner's update and acting, replayed as CUDA graphs and fed through pinned memory."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.learner import Learner, UpdateResult
from rainbow.agent.network import Network
from rainbow.config import LearnerSettings
from rainbow.replay import Batch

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

    def __init__(self, examples: Sequence[np.ndarray], device: torch.device) -> None:
        sizes = [-(-example.nbytes // _ALIGNMENT) * _ALIGNMENT for example in examples]

        def views(buffer: Tensor) -> list[Tensor]:
            return [
                part[: example.nbytes].view(torch.from_numpy(example).dtype).view(example.shape)
                for part, example in zip(buffer.split(sizes), examples, strict=True)
            ]

        self._buffer = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
        self.tensors = views(self._buffer)
        pinned = [torch.zeros(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda") for _ in range(2)]
        self._turns = itertools.cycle([(buffer, [view.numpy() for view in views(buffer)]) for buffer in pinned])

    def send(self, arrays: Sequence[np.ndarray]) -> None:
        pinned, views = next(self._turns)
        for view, array in zip(views, arrays, strict=True):
            view[...] = array
        self._buffer.copy_(pinned, non_blocking=True)


class CudaLearner(Learner):
    """At most two updates may be under way: wait for the result of one before starting the second after it."""

    name = "cuda-eager"
    runs_ahead = True

    def __init__(
        self, network: Network, settings: LearnerSettings, device: torch.device, seed: int, num_envs: int, graphs: bool
    ) -> None:
        super().__init__(network, settings, device, seed)
        self._num_envs = num_envs
        batch, stacks = self._made_up_inputs(seed=0)
        self._batch, self._stacks = Upload(batch, device), Upload([stacks], device)
        on_cuda = device.type == "cuda"  # the tests run everything but the capture on a CPU
        self._downloads = itertools.cycle(
            [
                (torch.zeros(settings.batch_size + 4, pin_memory=on_cuda), torch.cuda.Event() if on_cuda else None)
                for _ in range(2)
            ]
        )
        self._run_update: Work = lambda: self.tensor_update(*self._batch.tensors)
        self._run_acting: Work = lambda: self.greedy_actions(*self._stacks.tensors)
        if graphs:
            self._switch_to_graphs()

    def act(self, stacks: np.ndarray) -> np.ndarray:
        self._stacks.send([stacks])
        return self._run_acting().cpu().numpy()

    def start_update(self, batch: Batch) -> Callable[[], UpdateResult]:
        self._batch.send(batch[:-1])
        packed, arrived = next(self._downloads)
        packed.copy_(self._run_update(), non_blocking=True)
        if arrived is not None:
            arrived.record()
        # Outside the graph, which would freeze the counts and the seed.
        self._count_update()
        self.redraw_noise()

        def result() -> UpdateResult:
            if arrived is not None:
                arrived.synchronize()
            return UpdateResult.unpack(packed.numpy())

        return result

    def _switch_to_graphs(self) -> None:
        """Capture, and keep the graphs only if they do what the eager code does. The state is left as it was."""
        start = copy.deepcopy(self.state_dict())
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

    def _trial(self, start: dict[str, Any], run_update: Work, run_acting: Work) -> dict[str, np.ndarray]:
        """All that acting and one update give and change, with inputs and noise that the capture never saw."""
        self.load_state_dict(start)
        self.redraw_noise()
        batch, stacks = self._made_up_inputs(seed=1)
        self._batch.send(batch)
        self._stacks.send([stacks])
        outcome = {"the actions": run_acting().cpu().numpy().copy(), "the losses": run_update().cpu().numpy().copy()}
        after = self.state_dict()
        for group in ("online", "first_moments"):
            outcome |= {f"{group} {name}": after[group][name] - before for name, before in start[group].items()}
        return outcome

    def _made_up_inputs(self, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
        generator, size = np.random.default_rng(seed), self.settings.batch_size

        def stacks(count: int) -> np.ndarray:
            pixels = generator.integers(256, size=(count, *self.online.input_shape), dtype=np.uint8)
            return pixels if self.online.reads_images else (pixels / 255).astype(np.float32)

        returns, discounts, weights = generator.random((3, size), np.float32)
        actions = generator.integers(self.online.action_count, size=size)
        return [stacks(size), actions, returns, discounts, stacks(size), weights], stacks(self._num_envs)
