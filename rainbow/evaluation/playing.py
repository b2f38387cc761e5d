"""Playing one policy file in the way that a user asked for."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rainbow.agent.policy_file import PolicyHeader
from rainbow.envs.baselines import baseline_episodes, measure_baselines
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.protocol import Protocol
from rainbow.layout import Layout
from rainbow.runs.records import Record
from rainbow.settings.config import EnvSettings
from rainbow.settings.files import Layer
from rainbow.settings.parts import how_to_name, load_torso

_SECONDS_BETWEEN_LINES = 20


@dataclass(frozen=True)
class Asked:
    """What the user gave. All else is as the policy was trained."""

    settings: Layer
    episodes: int
    frame_budget: int
    factory: EnvFactory | None
    torso: str | Callable[..., Any] | None

    def protocol(self, epsilon: float, noise: bool) -> Protocol:
        given = self.settings
        epsilon, noise = given.get("eval_epsilon", epsilon), given.get("eval_noise", noise)
        return Protocol(self.episodes, self.frame_budget, epsilon, noise, given.get("seed", 0))

    def env(self, trained: EnvSettings) -> EnvSettings:
        given = self.settings
        # Making MODULE:ID imports the module, and a downloaded file must not choose what code runs.
        if ":" in trained.env and "env" not in given:
            raise BadInput(
                f"this policy's environment, {trained.env!r}, names a module; to import it, pass it as --env"
            )
        if trained.wrappers and "wrappers" not in given:
            raise BadInput(f"this policy's environment has wrappers; {how_to_name({'wrappers': trained.wrappers})}")
        settings = replace(trained, **{name: given[name] for name in asdict(trained) if name in given})
        settings.check_environment()
        return settings

    def source(self, header: PolicyHeader) -> EnvSource:
        source = EnvSource(self.env(header.env), self.factory, header.first_release)
        trained_on = _describe(header.layout, len(header.action_names))
        given_now = _describe(source.spaces.layout, source.spaces.action_count)
        if trained_on != given_now:
            raise BadInput(f"the policy takes {trained_on}; {source.settings.task} has {given_now}")
        return source


def play(
    file: Path,
    source: EnvSource,
    protocol: Protocol,
    asked: Asked,
    say: Callable[[str], None],
    workers: int = 0,
    video: Path | None = None,
    distributions: bool = False,
) -> Record:
    # These load torch, which a refusal should not wait for.
    from rainbow.agent.devices import find_device, torch_set_up
    from rainbow.agent.policy import read_policy
    from rainbow.evaluation.evaluator import Evaluator
    from rainbow.evaluation.video import recording

    device = find_device(asked.settings.get("device", "auto"))
    with ExitStack() as resources:
        resources.enter_context(torch_set_up(device, threads=1))  # the emulators need the cores more
        policy = read_policy(file, device, load_torso(asked.torso))
        record = resources.enter_context(recording(video, source, policy, distributions)) if video else None
        evaluator = resources.enter_context(closing(Evaluator(source, say, workers, bool(video))))
        return {"step": policy.header.step} | evaluator.evaluate(policy, protocol, record)


def play_baselines(source: EnvSource, protocol: Protocol, say: Callable[[str], None]) -> Record:
    said_at = time.monotonic()

    def say_if_slow() -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
            say("measuring random play and the held actions; --no-baselines skips that")
            said_at = time.monotonic()

    episodes = baseline_episodes(protocol.episodes)
    return measure_baselines(source, protocol.epsilon, episodes, protocol.seed, say_if_slow)


def _describe(layout: Layout, action_count: int) -> str:
    inputs = [
        f"{each.key or 'observations'} of shape {each.shape} ({each.dtype} {each.kind})" for each in layout.inputs
    ]
    return f"{', '.join(inputs)} and {action_count}{' masked' if layout.mask_size else ''} actions"
