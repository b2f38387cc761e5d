"""A network that plays: NumPy in, NumPy out."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from rainbow.agent.batches import dummy_stacks
from rainbow.agent.learner import best_actions
from rainbow.agent.loops import LoopBreaker
from rainbow.agent.network import Network
from rainbow.agent.policy_file import PolicyHeader, read_policy_file, write_policy_file
from rainbow.agent.precision import full_precision
from rainbow.agent.seeding import seeded
from rainbow.agent.weights import check_shapes, copy_arrays, to_arrays
from rainbow.errors import BadInput
from rainbow.layout import Input
from rainbow.settings.parts import Parts, unnamed_parts

Stacks = ArrayLike | Mapping[str, ArrayLike]
_MOST_PROBED_ACTIONS = 32


class Policy:
    """Stacks are [N, history, *shape], oldest frame first; for Dict observations or `--memory`, a dict of those."""

    def __init__(self, network: Network, header: PolicyHeader) -> None:
        self.network = network
        self.header = header

    def q_values(self, stacks: Stacks) -> np.ndarray:
        """float32 [N, actions], with the noise off."""
        with full_precision(self.device):
            return self.network.q_values(self.outputs(self._packed(stacks))).cpu().numpy()

    def act(self, stacks: Stacks, masks: ArrayLike | None = None) -> np.ndarray:
        """int64 [N, ...]: the environment's actions of highest Q-value, of those that `masks` [N, actions] allow."""
        q_values = self.q_values(stacks)
        if masks is None and isinstance(stacks, Mapping) and self.network.layout.mask_size:
            given = [np.asarray(stacks[key])[:, -1] for key in ("action_mask", "mask") if key in stacks]
            masks = next((each for each in given if each.shape == q_values.shape), None)
        if masks is not None:
            allowed = np.asarray(masks, bool)
            if allowed.shape != q_values.shape or not allowed.any(1).all():
                raise ValueError(f"masks must have the shape {q_values.shape}, and allow an action in each row")
            q_values[~allowed] = -np.inf
        return self.header.own_actions[q_values.argmax(1)]

    # The rest is for the package's own commands, and is not public. It takes stacks of frames as they are stored.

    @property
    def device(self) -> torch.device:
        return self.network.device

    def save(self, path: Path) -> None:
        write_policy_file(path, self.header, to_arrays(self.network.state_dict()))

    def choose(self, stacks: np.ndarray, noise_generator: np.random.Generator | None = None) -> np.ndarray:
        """The best allowed actions, counted from 0."""
        with torch.no_grad(), full_precision(self.device):
            return best_actions(self.network, *self._inputs(stacks, noise_generator)).cpu().numpy()

    def choose_in_episodes(
        self, stacks: np.ndarray, breakers: list[LoopBreaker], noise_generator: np.random.Generator | None = None
    ) -> np.ndarray:
        """As `choose`, for a policy whose task has loops. Each stack comes with its episode's breaker."""
        with torch.no_grad(), full_precision(self.device):
            q_values = self.network.q_values(self.network(*self._inputs(stacks, noise_generator))).cpu().numpy()
        if (allowed := self.network.layout.allowed(stacks)) is not None:
            q_values[~allowed] = -np.inf
        return np.array(list(map(LoopBreaker.choose, breakers, stacks[:, -1], q_values)))

    @torch.no_grad()
    def outputs(self, stacks: np.ndarray) -> torch.Tensor:
        """[N, actions, outputs], with the noise off."""
        with full_precision(self.device):
            return self.network(*self._inputs(stacks, None))

    def _inputs(
        self, stacks: np.ndarray, noise_generator: np.random.Generator | None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        tensor = torch.from_numpy(np.require(stacks, requirements=["C", "W"])).to(self.device)
        if noise_generator is None:
            return tensor, None
        noise = noise_generator.standard_normal(self.network.noise_length, np.float32)
        return tensor, torch.from_numpy(noise).to(self.device)

    def _packed(self, stacks: Stacks) -> np.ndarray:
        layout = self.network.layout
        given: Mapping = stacks if isinstance(stacks, Mapping) else {None: stacks}
        if any(each.key not in given for each in layout.inputs):
            wanted = f"a dict with the keys {[each.key for each in layout.inputs]}" if layout.is_dict else "an array"
            raise ValueError(f"stacks must be {wanted}")
        return layout.pack([self._checked(each, np.asarray(given[each.key])) for each in layout.inputs])

    def _checked(self, each: Input, array: np.ndarray) -> np.ndarray:
        shape = (self.network.settings.history, *each.shape)
        name = "stacks" if each.key is None else f"stacks[{each.key!r}]"
        if array.shape[1:] != shape:
            raise ValueError(f"{name} must have the shape [N, {str(shape)[1:-1]}], not {array.shape}")
        if each.kind == "image" and array.dtype != np.uint8:
            raise ValueError(f"images must be uint8, from 0 to 255, not {array.dtype}")
        if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise ValueError(f"{name} must be finite float32 numbers, with no NaN")
        return each.from_origins(array)


def probe(network: Network, parts: Parts) -> list[float] | None:
    """Q-values that will show whether a user's torso or head has changed. None if there is neither, or they vary."""
    if not network.settings.own_parts:
        return None
    weights, found = to_arrays(network.state_dict()), []
    for _ in range(2):  # each built anew, as a reader's is
        fresh = Network(network.settings, network.layout, network.action_count, parts=parts)
        copy_arrays(weights, fresh.state_dict(), "your code built another network than before")
        found.append(_probed(fresh))
    return found[0].tolist() if _agree(*found) else None


@torch.no_grad()
def _probed(network: Network) -> np.ndarray:
    stacks = dummy_stacks(network, (2,), np.random.default_rng(0))
    with seeded(0, network.device):
        return network.q_values(network(torch.from_numpy(stacks)))[:, :_MOST_PROBED_ACTIONS].flatten().numpy()


def read_policy(path: Path, device: torch.device, parts: Parts | None = None) -> Policy:
    """`parts` has the user's code, if the file names any. Any name will do, as the weights show whether it fits."""
    header, weights = read_policy_file(path)
    settings, parts = header.network, parts or {}
    if unnamed := {setting: name for setting, name in settings.own_parts.items() if setting not in parts}:
        raise unnamed_parts(path, unnamed)
    for setting in sorted(parts.keys() - settings.own_parts.keys()):
        built_in = settings.torso if setting == "torso" else settings.head_kind
        raise BadInput(
            f"{path} has the built-in {setting} {built_in}, not {parts[setting].name}; leave the {setting} out"
        )
    settings = replace(settings, **{setting: part.name for setting, part in parts.items()})  # type: ignore[arg-type]
    build = partial(Network, settings, header.layout, len(header.action_names), parts=parts)
    mismatch = f"{path} does not fit {settings.describe_parts()}"
    with torch.device("meta"):  # allocates nothing, whatever size the header asks for
        check_shapes(weights, build().state_dict(), mismatch)
    network = build()
    copy_arrays(weights, network.state_dict(), mismatch)
    if header.probe and not _agree(np.array(header.probe), _probed(copy.deepcopy(network))):
        raise BadInput(
            f"{path} gives other Q-values than when it was saved, so the code of its "
            f"{' or '.join(settings.own_parts)} has changed since; give the code that it was trained with"
        )
    return Policy(network.to(device), header)


def _agree(stored: np.ndarray, found: np.ndarray) -> bool:
    """But for another processor's rounding."""
    tolerance = 1e-3 * np.ptp(stored) + 1e-4 * np.abs(stored).max() + 1e-6
    return stored.shape == found.shape and np.allclose(found, stored, rtol=0, atol=tolerance, equal_nan=True)
