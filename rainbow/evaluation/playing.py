"""Playing one policy file in the way that a user asked for."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rainbow.agent.policy_file import PolicyHeader, find_policy
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.baselines import baseline_episodes, measure_baselines
from rainbow.evaluation.logged_actions import action_indices
from rainbow.evaluation.protocol import Protocol
from rainbow.layout import Layout
from rainbow.runs.code_checks import environment_difference
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import Progress
from rainbow.runs.records import Record
from rainbow.settings.config import EnvSettings
from rainbow.settings.files import Layer
from rainbow.settings.keywords import has_hidden_texts, hidden
from rainbow.settings.names import action_words
from rainbow.settings.parts import GivenPart, how_to_name, is_code, load_given_parts

if TYPE_CHECKING:
    from rainbow.agent.policy import Policy

_SECONDS_BETWEEN_LINES = 20


@dataclass(frozen=True)
class Asked:
    """What the user gave. All else is as the policy was trained."""

    settings: Layer
    episodes: int
    frame_budget: int
    factory: EnvFactory | None
    parts: dict[str, GivenPart]  # the torso and the head

    def protocol(self, epsilon: float, noise: bool) -> Protocol:
        given = self.settings
        epsilon, noise = given.get("eval_epsilon", epsilon), given.get("eval_noise", noise)
        return Protocol(self.episodes, self.frame_budget, epsilon, noise, given.get("seed", 0))

    def env(self, trained: EnvSettings) -> EnvSettings:
        given = self.settings
        # Making MODULE:ID imports the module, and a downloaded file must not choose what code runs.
        code = {"env": trained.env, "wrappers": trained.wrappers}
        if unnamed := {name: value for name, value in code.items() if is_code(value) and name not in given}:
            raise BadInput(f"this policy's environment names {', '.join(unnamed.values())}; {how_to_name(unnamed)}")
        settings = replace(trained, **{name: given[name] for name in asdict(trained) if name in given})
        settings.check_environment()
        if has_hidden_texts(settings.env_kwargs):
            raise BadInput(
                "a policy file holds no text of its environment's arguments, and its run's config.toml is not beside "
                f"it; give --env-kwargs, with the texts filled in to {settings.env_kwargs}"
            )
        return settings

    def source(self, header: PolicyHeader, run: RunFolder | None) -> EnvSource:
        if header.env.is_a_log and "env" not in self.settings:
            raise BadInput("this policy was learned from a log alone; say where it is to play, with --env ID")
        words = action_words(self.settings.get("action_names", ""))
        source = EnvSource(self.env(_with_texts(header.env, run)), self.factory, action_words=words).as_read_by(header)
        action_indices(header, source)  # which refuses a log's action that the environment lacks
        trained_on = _describe(
            header.layout, source.spaces.action_count if header.env.is_a_log else len(header.action_names)
        )
        given_now = _describe(source.spaces.layout, source.spaces.action_count)
        if trained_on != given_now:
            raise BadInput(f"the policy takes {trained_on}; {source.settings.task} has {given_now}")
        return source


def run_of(policy: Path) -> RunFolder | None:
    """The run that a policy file or snapshot is in, or that is itself given."""
    policy = find_policy(policy)
    places = [policy.parent, *([policy.parent.parent] if policy.parent.name == "snapshots" else [])]
    return next((folder for folder in map(RunFolder, places) if folder.config.exists() and folder.holds_run()), None)


def warned_source(asked: Asked, header: PolicyHeader, run: RunFolder | None) -> EnvSource:
    """Where a policy is to play. Warns of whatever differs from its training."""
    source = asked.source(header, run)
    mismatch = environment_difference(run, source) if run else ""
    edited = mismatch and f"the environment is not the one that the policy was trained on ({mismatch})"
    for warning in filter(None, [*source.spaces.warnings, other_wrappers(header.env, source.settings), edited]):
        Progress().warn(warning)
    return source


def other_wrappers(trained: EnvSettings, played: EnvSettings) -> str:
    """A warning, or nothing."""
    if trained.wrappers == played.wrappers or trained.is_a_log:
        return ""
    return f"trained with the wrappers {trained.wrappers or 'none'}, the policy plays with {played.wrappers or 'none'}"


def _with_texts(env: EnvSettings, run: RunFolder | None) -> EnvSettings:
    """With the arguments in the run's config.toml, where the policy's hide their texts."""
    if run is None or not has_hidden_texts(env.env_kwargs):
        return env
    stored = run.read_config().env_kwargs
    return replace(env, env_kwargs=stored) if hidden(stored) == env.env_kwargs else env


def play(
    given: "Path | Policy",
    source: EnvSource,
    protocol: Protocol,
    asked: Asked,
    say: Callable[[str], None],
    workers: int = 0,
    video: Path | None = None,
    distributions: bool = False,
) -> Record:
    # These load torch, which a refusal should not wait for.
    from rainbow.agent.policy import read_policy
    from rainbow.backends.devices import find_device, torch_set_up
    from rainbow.evaluation.evaluator import Evaluator
    from rainbow.evaluation.video import recording

    device = find_device(asked.settings.get("device", "auto")) if isinstance(given, Path) else given.device
    with ExitStack() as resources:
        resources.enter_context(torch_set_up(device, threads=1))  # the emulators need the cores more
        policy = read_policy(given, device, load_given_parts(asked.parts)) if isinstance(given, Path) else given
        record = resources.enter_context(recording(video, source, policy, distributions)) if video else None
        evaluator = resources.enter_context(closing(Evaluator(source, say, workers, bool(video))))
        return {"step": policy.header.step} | evaluator.evaluate(policy, protocol, record)


def play_baselines(source: EnvSource, protocol: Protocol, say: Callable[[str], None], processes: int = 1) -> Record:
    said_at = time.monotonic()

    def say_if_slow() -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
            say("measuring random play and the held actions; --no-baselines skips that")
            said_at = time.monotonic()

    episodes = baseline_episodes(protocol.episodes, source)
    return measure_baselines(source, protocol.epsilon, episodes, protocol.seed, say_if_slow, processes)


def _describe(layout: Layout, action_count: int) -> str:
    inputs = [
        f"{each.key or 'observations'} of shape {each.shape} ({each.dtype} {each.kind})" for each in layout.inputs
    ]
    return f"{', '.join(inputs)} and {action_count}{' masked' if layout.mask_size else ''} actions"
