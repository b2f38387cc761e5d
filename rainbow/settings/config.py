"""Every setting, with its default, limits and help text. The defaults are version 1 of the `paper` preset.

The groups of the algorithm are in `algorithm`. Each package takes only its own group;
`Config` is all the groups together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from rainbow.errors import BadInput
from rainbow.settings import needs as need
from rainbow.settings.algorithm import LearnerSettings, NetworkSettings, ReplaySettings, ScheduleSettings
from rainbow.settings.fast import GRAPHS
from rainbow.settings.field import flag_name, setting

ATARI_ACTION_REPEAT = 4
LOG_PREFIX = "log/"  # opens the `env` setting of a run that has only a log
SWITCHES = ("priority", "double", "dueling", "multi_step", "distributional", "noisy")

Group = TypeVar("Group")


def off_default(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value != FIELDS[name].default}


@dataclass(frozen=True)
class EnvSettings:
    """Environment"""

    game: str = setting("", "Atari game, in any usual spelling", "GAME")
    env: str = setting("", "Gymnasium environment with discrete actions, as ID or MODULE:ID", "ID")
    sticky_actions: float = setting(
        0.0, "chance that a frame repeats the last action", "P", least=0, below=1, only="game"
    )
    noop_max_frames: int = setting(
        30, "an Atari game starts with 1 to this many no-ops", "FRAMES", least=1, only="game"
    )
    max_episode_frames: int = setting(108_000, "an episode is cut off here; this is no terminal", "FRAMES", least=1)
    fire_on_reset: bool = setting(False, "press FIRE at the start of each Atari game", only="game")
    preprocessing: str = setting(
        "standard",
        "standard pools and then resizes; kaixhin resizes first",
        choices=("standard", "kaixhin"),
        only="game",
    )
    mode: int = setting(-1, "Atari game mode; -1: the game's own", "N", least=-1, only="game")
    difficulty: int = setting(0, "Atari difficulty switches", "N", least=0, only="game")
    full_action_space: bool = setting(False, "all 18 Atari actions, instead of those that the game uses", only="game")
    env_kwargs: str = setting("", "keyword arguments of the environment", "JSON", only="env")
    wrappers: str = setting("", "wrappers around the environment, the innermost first", "MODULE:NAME", only="env")
    observation: str = setting(
        "auto",
        "how observations of two or three axes are read; basic also ignores masks",
        choices=("auto", "image", "grid", "vector", "basic"),
        only="env",
    )
    image_size: int = setting(
        84,
        "side that images are resized to; 0: their own size",
        "PIXELS",
        least=0,
        most=2048,
        only="env",
        needs=[need.IMAGES],
    )
    colour: bool = setting(False, "keep the colour of images", only="env", needs=[need.IMAGES])
    all_masks: bool = setting(False, "also take masks from action_masks() and a mask key; on with --env", only="env")
    memory: str = setting(
        "none", "gru reads the history in order, with each previous action and reward", choices=("none", "gru")
    )

    @property
    def task(self) -> str:
        return self.game or self.env

    @property
    def is_a_log(self) -> bool:
        return self.env.startswith(LOG_PREFIX)

    @property
    def flavour(self) -> str:
        """The task, with any mode and difficulty of its own. Published scores are only of the plain names."""
        changed = off_default({"mode": self.mode, "difficulty": self.difficulty})
        return ", ".join([self.task, *(f"{name} {value}" for name, value in changed.items())])

    @property
    def frames_per_step(self) -> int:
        return ATARI_ACTION_REPEAT if self.game else 1

    @property
    def rules(self) -> dict[str, Any]:
        """The settings that say how this kind of environment is played."""
        kind = "game" if self.game else "env"
        return {name: getattr(self, name) for name in RULES if FIELDS[name].metadata.get("only", kind) == kind}

    def check_environment(self) -> None:
        if bool(self.game) == bool(self.env):
            raise BadInput("give either --game or --env, such as --game space_invaders")
        unused = off_default({name: getattr(self, name) for name in RULES if name not in self.rules})
        if unused:
            kinds = "Atari games, not for --env" if self.env else "--env, not for Atari games"
            raise BadInput(f"{flag_name(next(iter(unused)))} is for {kinds}")
        if self.game and self.max_episode_frames <= self.noop_max_frames:
            raise BadInput(f"max-episode-frames must exceed noop-max-frames ({self.noop_max_frames})")


@dataclass(frozen=True)
class EvaluationSettings:
    """Evaluation"""

    eval_every: int = setting(250_000, "time between evaluations; 0: only at the end", "STEPS", least=0, resumable=True)
    eval_episodes: int = setting(
        10, "episodes in every evaluation; 0 turns evaluation off", "N", least=0, resumable=True
    )
    eval_frames: int = setting(500_000, "if not 0, a budget in place of a count", "FRAMES", least=0, resumable=True)
    final_eval_episodes: int = setting(
        0, "if not 0, episodes in the last evaluation", "N", least=0, resumable=True, needs=[need.EVALUATION]
    )
    eval_epsilon: float = setting(0.001, "chance of a random action", "P", least=0, most=1, resumable=True)
    eval_noise: bool = setting(False, "keep the noise on in evaluation", resumable=True, needs=[need.flag("noisy")])
    eval_sticky_actions: float = setting(
        -1.0,
        "chance of a repeated action in evaluation; -1: as in training",
        "P",
        least=-1,
        below=1,
        resumable=True,
        needs=[need.EVALUATION],
    )
    snapshots: int = setting(0, "evenly spaced policies to keep", "COUNT", least=0, most=10_000, resumable=True)
    eval_processes: int = setting(
        -1, "processes that evaluate beside training; 0: in line; -1: by the cores free", "N", least=-1, resumable=True
    )


@dataclass(frozen=True)
class MachineSettings:
    """Machine and output"""

    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps", "DEVICE", resumable=True)
    threads: int = setting(0, "CPU threads for the network; 0: up to 4", "N", least=0, most=1024, resumable=True)
    workers: int = setting(
        -1, "emulator processes; 0: none; -1: by the cores free", "N", least=-1, resumable=True, needs=[need.SCALAR]
    )
    fast_path: bool = setting(True, "the tuned CPU update or CUDA graphs; off: plain PyTorch", resumable=True)
    compile: bool = setting(
        False, "torch.compile the update and acting; starting takes a minute", resumable=True, fast=GRAPHS
    )
    auto_compile: bool = setting(False, "compile on CUDA, if the run is long enough to repay it", resumable=True)
    deterministic: bool = setting(False, "use only repeatable CUDA kernels; a CPU always does", resumable=True)
    log_every: int = setting(1000, "time between lines of metrics", "STEPS", least=1, resumable=True)
    log_info: str = setting("", "numbers in the environment's info to log", "NAME", resumable=True)
    checkpoint_every: float = setting(300.0, "time between checkpoints", "SECONDS", least=0, resumable=True)
    keep_replay: bool = setting(True, "keep a finished run's replay on disk; off in a sweep", resumable=True)
    track: str = setting("none", "also log to a tracker", choices=("none", "wandb", "mlflow"), resumable=True)
    label: str = setting("", "the variant's name in folders and comparisons", "NAME", resumable=True)


GROUPS = (
    EnvSettings, ScheduleSettings, ReplaySettings, NetworkSettings, LearnerSettings, EvaluationSettings, MachineSettings
)  # fmt: skip


@dataclass(frozen=True)
class Config(
    MachineSettings, EvaluationSettings, LearnerSettings, NetworkSettings, ReplaySettings, ScheduleSettings, EnvSettings
):
    preset: str = setting("paper", "the settings to start from; auto with --env", "NAME", resumable=True)

    def only(self, group: type[Group]) -> Group:
        return group(**{each.name: getattr(self, each.name) for each in fields(group)})  # type: ignore[arg-type]

    @property
    def info_names(self) -> tuple[str, ...]:
        return tuple(filter(None, self.log_info.split(",")))

    @property
    def uses_epsilon(self) -> bool:
        return self.epsilon_greedy or not self.noisy

    @property
    def scheduled_steps(self) -> int:
        return self.schedule_steps or self.steps

    @property
    def most_transitions(self) -> int:
        """That the replay can come to hold. A last round overshoots, and each extended step may have been one."""
        extended_steps = max(0, self.steps - self.scheduled_steps)
        return min(self.replay_capacity, self.steps - extended_steps + (1 + extended_steps) * self.num_envs)

    @property
    def most_envs(self) -> int:
        """That the warm-up and the replay have room for."""
        steps = self.window_steps
        return min(self.learning_starts // (steps + 1), self.replay_capacity // (2 * (self.history + steps)))

    @property
    def total_updates(self) -> int:
        return self.periods_until(self.steps) * self.updates_per_period

    def periods_until(self, step: int) -> int:
        """The times that updates fall due, up to and with `step`."""
        return step // self.update_period_steps - self.learning_starts // self.update_period_steps

    def check(self) -> None:
        """Refuse settings that contradict each other."""
        self.check_environment()
        if self.eval_sticky_actions != -1 and (self.env or self.eval_sticky_actions < 0):
            raise BadInput("eval-sticky-actions is for Atari games, and must be a chance such as 0.25, or -1")
        if self.value_min >= self.value_max:
            raise BadInput(f"value-min ({self.value_min}) must be below value-max ({self.value_max})")
        if self.uses_epsilon and self.epsilon_start < self.epsilon_end:
            raise BadInput(f"epsilon-start ({self.epsilon_start}) must be at least epsilon-end ({self.epsilon_end})")
        if self.pal and (self.priority or self.distributional):
            raise BadInput("pal needs uniform sampling and a scalar head, so priority and distributional must be off")
        if self.total_updates < 1:
            raise BadInput(
                f"the run would end at step {self.steps:,}, before its first update "
                f"(learning-starts is {self.learning_starts:,}); raise --steps or lower --learning-starts"
            )
        if bool(self.data) != bool(self.log_share) or (self.data and self.game):
            raise BadInput("--data and a log-share above 0 go together, and are not for --game")
        if self.is_a_log and (self.log_share < 1 or self.num_envs > 1 or self.eval_episodes or not self.data):
            raise BadInput(
                "from --data alone, log-share and num-envs are 1 and eval-episodes 0; to play too, add --env"
            )
        if self.is_a_log:
            return
        windows = f"n = {self.window_steps} and {self.num_envs} environment(s)"
        if self.learning_starts < (least := (self.window_steps + 1) * self.num_envs):
            raise BadInput(f"learning-starts must be at least {least} with {windows}, or no return is complete by then")
        if self.replay_capacity < (least := 2 * (self.history + self.window_steps) * self.num_envs):
            raise BadInput(f"replay-capacity must be at least {least} with history {self.history}, {windows}")


FIELDS = {each.name: each for each in fields(Config)}
# These decide what a learner is given and when, or what becomes of its results, so every backend follows them.
OUTSIDE_THE_LEARNER = {"preset"} | {
    each.name
    for group in (EnvSettings, ScheduleSettings, ReplaySettings, EvaluationSettings, MachineSettings)
    for each in fields(group)
    if "fast" not in each.metadata
}
PARTS = [name for name, each in FIELDS.items() if each.metadata.get("part")]
RULES = [each.name for each in fields(EnvSettings) if each.name not in ("game", "env", "memory")]
READING = ("preprocessing", "observation", "image_size", "colour", "memory")  # these belong to the agent, not the task
