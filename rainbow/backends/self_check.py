"""The check that another way to run the learner must pass before a run relies on it."""

import copy
import warnings
from collections.abc import Callable

import numpy as np
from torch import Tensor

from rainbow.agent.batches import dummy_batch, dummy_stacks
from rainbow.archive import Arrays, State
from rainbow.backends.plain import PlainBackend
from rainbow.errors import BadInput, RunFailure

_TOLERANCE = 1e-2  # of the change that one update makes; cuDNN may add in another order each time


def switch_with_self_check(
    backend: PlainBackend,
    num_envs: int,
    switch_on: Callable[[], None],
    switch_off: Callable[[], None],
    what: str,
    off_flag: str,
) -> None:
    """Stays switched on only if `backend` then acts and learns as it did before. Its state is left as it was.

    Raises `RunFailure`, naming `off_flag`, if the attempt also breaks the eager update.
    """
    start = copy.deepcopy(backend.learner.state_dict())
    expected = _outcome(backend, num_envs, start, seed=1)

    def fault_after(switch: Callable[[], None]) -> str:
        try:
            switch()
            name = _difference(_outcome(backend, num_envs, start, seed=1), expected)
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
        name = _difference(_outcome(backend, num_envs, start, seed=1, noise=noise), expected)
        fault = name and f"its update differs from the CPU's in {name}"
    except (RuntimeError, TypeError) as error:
        fault = _first_line(error)
    if fault:
        raise BadInput(f"device {backend.learner.device} cannot train this agent ({fault}); use --device cpu")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _difference(actual: Arrays, expected: Arrays) -> str:
    """The first name whose arrays differ by more than rounding."""
    for name, change in expected.items():
        if not np.linalg.norm(actual[name] - change) <= _TOLERANCE * np.linalg.norm(change) + 1e-7:
            return name
    return ""


def _outcome(backend: PlainBackend, num_envs: int, start: State, seed: int, noise: Tensor | None = None) -> Arrays:
    """All that acting and one update give and change. The inputs, all draws and the step size all depend on `seed`."""
    learner, generator = backend.learner, np.random.default_rng(seed)
    backend.load_state_dict(start | {count: start[count] + seed for count in ("noise_draws", "seedings")})
    if noise is not None:  # each kind of device draws its own numbers from a seed
        learner.noise.normals.copy_(noise)
    actions = backend.act(dummy_stacks(learner.online, (num_envs,), generator))
    batch = dummy_batch(learner.online, learner.settings.batch_size, learner.extras.future_steps, generator)
    lr_scale = 1 / (1 + seed) if learner.settings.rate_varies else 1.0
    result = backend.start_update(*backend.as_sampled(*batch), lr_scale)()
    outcome = {"the actions": actions, "the priorities": result.priorities}
    after = learner.state_dict()
    for group in after.keys() & {"online", "extras", "first_moments"}:
        outcome |= {f"{group} {name}": after[group][name] - 1.0 * before for name, before in start[group].items()}
    return outcome
