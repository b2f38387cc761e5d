"""The check that another way to run the learner must pass before a run relies on it."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rainbow.agent.batches import dummy_batch, dummy_stacks
from rainbow.agent.learner import Learner
from rainbow.agent.noise import ONLINE
from rainbow.agent.precision import full_precision
from rainbow.agent.seeding import seeded
from rainbow.archive import Arrays, State
from rainbow.backends.plain import PlainBackend
from rainbow.errors import BadInput, RunFailure

_TOLERANCE = 1e-2  # of the change that one update makes; cuDNN may add in another order each time
_ROUNDING_MARGIN = 3


def switch_with_self_check(
    backend: PlainBackend,
    num_envs: int,
    switch_on: Callable[[], None],
    switch_off: Callable[[], None],
    what: str,
    off_flag: str,
    rounds_otherwise: bool = False,
) -> None:
    """Stays switched on only if `backend` then acts and learns as it did before. Its state is left as it was.

    If it `rounds_otherwise`, it may also differ by about as much as bfloat16 or TF32 differs from float32.
    Raises `RunFailure`, naming `off_flag`, if the attempt also breaks the eager update.
    """
    start = copy.deepcopy(backend.learner.state_dict())
    expected = _outcome(backend, num_envs, start, seed=1)
    rounding: dict[str, float] = {}
    if rounds_otherwise and (backend.learner.settings.tf32 or backend.learner.settings.precision != "float32"):
        with _in_float32(backend.learner):
            rounding = _worst_differences(_outcome(backend, num_envs, start, seed=1), expected)

    def fault_after(switch: Callable[[], None]) -> str:
        try:
            switch()
            name = _difference(_outcome(backend, num_envs, start, seed=1), expected, rounding)
        except Exception as error:  # the compiler fails in many ways, and eager has just done the same work
            return _first_line(error)
        return name and f"its update differs from an eager one in {name}"

    _outcome(backend, num_envs, start, seed=0)  # so that whatever the switch freezes is the wrong value
    if fault := fault_after(switch_on):
        # A failed capture can leave torch unable to draw random numbers (pytorch/pytorch#171263).
        if lasting_fault := fault_after(switch_off):
            raise RunFailure(
                f"{what} failed ({fault}), and left this process unable to train ({lasting_fault}); "
                f"run the same command with {off_flag}"
            )
        warnings.warn(f"training goes on without {what}, and is slower: {fault}", stacklevel=2)
    backend.load_state_dict(start)


def check_against_the_cpu(backend: PlainBackend, on_cpu: PlainBackend, num_envs: int) -> None:
    """For a device with nothing to fall back to. It changes both learners, so neither can be used afterwards."""
    start, noise = copy.deepcopy(on_cpu.learner.state_dict()), on_cpu.learner.noise.normals.clone()
    expected = _outcome(on_cpu, num_envs, start, seed=1, noise=noise)
    try:
        name = _difference(_outcome(backend, num_envs, start, seed=1, noise=noise), expected, {})
        fault = name and f"its update differs from the CPU's in {name}"
    except (RuntimeError, TypeError) as error:
        fault = _first_line(error)
    if fault:
        raise BadInput(f"device {backend.learner.device} cannot train this agent ({fault}); use --device cpu")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _in_float32(learner: Learner) -> Iterator[None]:
    before = learner.settings, learner.acting_precision
    learner.settings, learner.acting_precision = replace(learner.settings, precision="float32"), "float32"
    with full_precision(learner.device):
        yield
    learner.settings, learner.acting_precision = before


def _worst_differences(actual: Arrays, expected: Arrays) -> dict[str, float]:
    """For each group of arrays, as a share of an array's size."""
    worst: dict[str, float] = {}
    for name, change in expected.items():
        share = np.linalg.norm(actual[name] - change) / (np.linalg.norm(change) + 1e-7)
        worst[_group(name)] = max(worst.get(_group(name), 0), float(share))
    return worst


def _difference(actual: Arrays, expected: Arrays, rounding: dict[str, float]) -> str:
    """The first name whose arrays differ by more than rounding."""
    for name, change in expected.items():
        tolerance = max(_TOLERANCE, _ROUNDING_MARGIN * rounding.get(_group(name), 0))
        if not np.linalg.norm(actual[name] - change) <= tolerance * np.linalg.norm(change) + 1e-7:
            return name
    return ""


def _group(name: str) -> str:
    return name if name.startswith("the ") else name.split()[0]


def _outcome(backend: PlainBackend, num_envs: int, start: State, seed: int, noise: Tensor | None = None) -> Arrays:
    """All that acting and one update give and change. The inputs, all draws and the step size all depend on `seed`."""
    learner, generator = backend.learner, np.random.default_rng(seed)
    backend.load_state_dict(start | {count: start[count] + seed for count in ("noise_draws", "seedings")})
    if noise is not None:  # each kind of device draws its own numbers from a seed
        learner.noise.normals.copy_(noise)
    stacks = dummy_stacks(learner.online, (num_envs,), generator)
    actions = backend.act(stacks)
    batch = partial(dummy_batch, learner.online, learner.settings.batch_size, learner.extras.future_steps, generator)
    outcome = {
        "the actions": _advantages(learner, stacks, actions),
        "the priorities": backend.try_out(batch, 1 / (1 + seed)),
    }
    after = learner.state_dict()
    for group in after.keys() & {"online", "extras", "first_moments"}:
        outcome |= {f"{group} {name}": after[group][name] - 1.0 * before for name, before in start[group].items()}
    return outcome


@torch.no_grad()
def _advantages(learner: Learner, stacks: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """How far above the mean each action's value is. A near tie may fall either way, and changes this little."""
    with seeded(0, learner.device):
        outputs = learner.acting(torch.from_numpy(stacks).to(learner.device), learner.noise.normals[ONLINE])
    values = learner.acting.q_values(outputs).cpu().numpy()
    return values[np.arange(len(actions)), actions] - values.mean(1)
