"""Every setting, with its default, limits and help text. The defaults are the `paper` preset.

Each package takes only its own group; `Config` is all the groups together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from rainbow.errors import BadInput
from rainbow.settings import needs as need

ATARI_ACTION_REPEAT = 4
MOST_FUTURE_STEPS = 100
SWITCHES = ("priority", "double", "dueling", "multi_step", "distributional", "noisy")

Group = TypeVar("Group")


def flag_name(name: str) -> str:
    return name.replace("_", "-")


def setting(default: Any, help: str, unit: str = "", *, resumable: bool = False, **traits: Any) -> Any:
    """A field. A `resumable` one may change when a run continues.

    Its limits are `least`, `above`, `most`, `below` or `choices`. A `part` also takes a user's MODULE:FUNCTION.
    An environment setting that is for one kind `only` names that kind: "game" or "env".
    `needs` lists what must hold for the setting to act.
    """
    return field(default=default, metadata={"help": help, "unit": unit, "resumable": resumable, **traits})


def part(choices: tuple[str, ...], help: str, **traits: Any) -> Any:
    """A part of the agent: one of the built-in `choices`, of which the first is the default, or a user's own."""
    return setting(choices[0], help, "|".join([*choices, "MODULE:FUNCTION"]), choices=choices, part=True, **traits)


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
        30, "an Atari game starts with 1 to this many no-ops", "FRAMES", least=1, only="game", needs=[need.GAME]
    )
    max_episode_frames: int = setting(108_000, "a game is cut off here; this is no terminal", "FRAMES", least=1)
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
        "how observations of two or three axes are read",
        choices=("auto", "image", "grid", "vector"),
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

    @property
    def task(self) -> str:
        return self.game or self.env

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
        unused.pop("noop_max_frames", None)  # a stored run may have it; a new one is refused by its needs
        if unused:
            kinds = "Atari games, not for --env" if self.env else "--env, not for Atari games"
            raise BadInput(f"{flag_name(next(iter(unused)))} is for {kinds}")
        if self.game and self.max_episode_frames <= self.noop_max_frames:
            raise BadInput(f"max-episode-frames must exceed noop-max-frames ({self.noop_max_frames})")


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    history: int = setting(4, "observations stacked into one input", "N", least=1, most=255, needs=[need.SINGLE_FRAMES])
    torso: str = part(
        ("paper", "data-efficient", "small", "padded", "impala"),
        "from an input to features; the built-in ones differ on images only",
        needs=[need.IMAGES_OR_OWN],
    )
    torso_width: int = setting(
        1, "multiplies the channels of an image's torso", "N", least=1, most=1000, needs=[need.IMAGES]
    )
    pooled_size: int = setting(
        0, "if not 0, max-pool an image's features to this side", "N", least=0, most=100, needs=[need.IMAGES]
    )
    layer_norm: bool = setting(False, "normalise the channels before each ReLU of the torso")
    spectral_norm: bool = setting(False, "normalise the weights of impala's residual convolutions", needs=[need.IMAGES])
    min_max_features: bool = setting(False, "stretch each sample's features to fill [0, 1]")
    first_padding: int = setting(
        0,
        "zero padding of the first convolution",
        "PIXELS",
        least=0,
        most=4,
        needs=[need.IMAGES, need.PLAIN_CONVOLUTIONS],
    )
    hidden_units: int = setting(512, "width of each stream", "N", least=1, most=10**6)
    shared_hidden: bool = setting(False, "one hidden layer for both streams", needs=[need.flag("dueling")])
    initial_weights: str = setting(
        "torch", "he is larger; contrast also centres the first filters", choices=("torch", "he", "contrast", "xavier")
    )
    dueling: bool = setting(True, "separate value and advantage streams")
    distributional: bool = setting(True, "learn a distribution of returns; off: one value and the Huber loss")
    atoms: int = setting(51, "points that the distribution is made of", "N", least=2, most=10**6, needs=[need.ATOMS])
    value_min: float = setting(-10.0, "return of the first atom", "X", needs=[need.ATOMS])
    value_max: float = setting(10.0, "return of the last atom", "X", needs=[need.ATOMS])
    quantiles: int = setting(
        0,
        "if not 0, IQN with this many quantiles in place of atoms",
        "N",
        least=0,
        most=1000,
        needs=[need.flag("distributional")],
    )
    noisy: bool = setting(True, "explore with noisy layers; off: plain layers and the ε schedule")
    noise_sigma: float = setting(0.1, "σ0, the initial size of the noise", "X", least=0, needs=[need.flag("noisy")])

    @property
    def is_categorical(self) -> bool:
        return self.distributional and not self.quantiles

    @property
    def outputs_per_action(self) -> int:
        return (self.quantiles or self.atoms) if self.distributional else 1


@dataclass(frozen=True)
class LearnerSettings:
    """Learning"""

    batch_size: int = setting(32, "transitions in one update", "N", least=1)
    learning_rate: float = setting(6.25e-5, "the optimiser's step size", "X", above=0)
    learning_rate_decay: float = setting(
        0.0, "share of the step size that is gone by the last update", "P", least=0, most=1
    )
    first_learning_rate: float = setting(
        0.0, "if not 0, the step size at the start and after a reset", "X", least=0, needs=[need.flag("anneal_updates")]
    )
    adam_epsilon: float = setting(1.5e-4, "Adam's ε", "X", above=0, needs=[need.ADAM])
    weight_decay: float = setting(0.0, "AdamW's decay, of all but biases and other vectors", "X", least=0)
    max_gradient_norm: float = setting(10.0, "the gradient is scaled down to this norm", "X", above=0)
    target_period_updates: int = setting(2000, "time between copies to the target network", "UPDATES", least=1)
    target_rate: float = setting(1.0, "share of the way that a copy moves the target network", "P", above=0, most=1)
    act_with_target: bool = setting(False, "the target network plays, and is the saved policy")
    double: bool = setting(True, "the online network picks the next action; off: the target does")
    priority_signal: str = setting(
        "cross-entropy",
        "what priorities measure",
        choices=("cross-entropy", "kl"),
        needs=[need.flag("priority"), need.ATOMS],
    )
    pal: bool = setting(False, "prioritized approximation loss; turns off priority and distributional")
    pal_exponent: float = setting(
        0.6, "α of the prioritized approximation loss", "X", least=0, most=1, needs=[need.flag("pal")]
    )
    pal_threshold: float = setting(
        0.01, "κ of the prioritized approximation loss", "X", above=0, needs=[need.flag("pal")]
    )
    munchausen: bool = setting(False, "soft targets, with a penalty for an action that the policy dislikes")
    munchausen_scale: float = setting(
        0.9, "α, the weight of that penalty", "X", least=0, most=1, needs=[need.flag("munchausen")]
    )
    munchausen_temperature: float = setting(
        0.03, "temperature of Munchausen's policy", "X", least=1e-6, needs=[need.flag("munchausen")]
    )
    auxiliary_loss: str = part(("none", "spr"), "a second loss, added to Rainbow's")
    spr_steps: int = setting(
        5, "how far ahead spr predicts", "STEPS", least=1, most=MOST_FUTURE_STEPS, needs=[need.SPR]
    )
    spr_weight: float = setting(5.0, "weight of spr's mean squared distance", "X", above=0, needs=[need.SPR])
    spr_batch_norm: bool = setting(False, "BatchNorm in spr's model of transitions", needs=[need.SPR])
    optimizer: str = part(("adam",), "what moves the weights")
    augmentation: str = part(
        ("none", "shift", "intensity", "shift-intensity"), "changes the observations that updates see"
    )
    shift_pixels: int = setting(
        4, "the furthest that a shift moves an image", "PIXELS", least=1, most=64, needs=[need.SHIFT]
    )
    tf32: bool = setting(
        False, "let CUDA round products to TensorFloat-32, which changes the numbers", needs=[need.CUDA]
    )

    @property
    def rate_varies(self) -> bool:
        return bool(self.learning_rate_decay or self.first_learning_rate)


@dataclass(frozen=True)
class ReplaySettings:
    """Replay"""

    replay_capacity: int = setting(1_000_000, "size of the replay", "TRANSITIONS", least=1)
    replay_storage: str = setting(
        "auto",
        "auto takes a GPU's memory if it has room, and compresses if raw frames would crowd RAM",
        choices=("auto", "raw", "compressed", "device"),
        resumable=True,
    )
    priority: bool = setting(True, "prioritized sampling; off: uniform")
    priority_exponent: float = setting(
        0.5, "a priority is the loss to this power", "X", least=0, most=4, needs=[need.flag("priority")]
    )
    beta_start: float = setting(
        0.4, "importance exponent β at the first update", "X", least=0, most=1, needs=[need.flag("priority")]
    )
    beta_end: float = setting(1.0, "β at the last update", "X", least=0, most=1, needs=[need.flag("priority")])
    multi_step: bool = setting(True, "n-step returns; off: n = 1")
    n_step: int = setting(3, "n, the length of a return", "STEPS", least=1, needs=[need.flag("multi_step")])
    discount: float = setting(0.99, "discount a step", "X", least=0, most=1)
    anneal_updates: int = setting(
        0, "time to leave the first n, discount and step size", "UPDATES", least=0, needs=[need.FIRST_VALUE]
    )
    first_n_step: int = setting(
        0,
        "if not 0, n at the start and after a reset",
        "STEPS",
        least=0,
        needs=[need.flag("anneal_updates"), need.flag("multi_step")],
    )
    first_discount: float = setting(
        0.0,
        "if not 0, the discount at the start and after a reset",
        "X",
        least=0,
        below=1,
        needs=[need.flag("anneal_updates")],
    )
    clip_rewards: bool = setting(True, "clip rewards to [-1, 1], for learning only; with --env, only if given")
    life_loss_terminal: bool = setting(True, "a lost life ends the return, in training only", needs=[need.GAME])

    @property
    def window_steps(self) -> int:
        """The largest n in use."""
        if not self.multi_step:
            return 1
        return max(self.n_step, self.first_n_step) if self.anneal_updates else self.n_step

    @property
    def sampling_exponent(self) -> float:
        return self.priority_exponent if self.priority else 0.0


@dataclass(frozen=True)
class ScheduleSettings:
    """Schedule"""

    seed: int = setting(1, "seed of every generator", "N", least=0)
    steps: int = setting(50_000_000, "length of the run, all environments together", "STEPS", least=1, resumable=True)
    schedule_steps: int = setting(
        0, "if not 0, schedules end here and then hold; extending a run sets it", "STEPS", least=0
    )
    num_envs: int = setting(1, "environments played at once", "N", least=1, most=4096, needs=[need.COPIES])
    learning_starts: int = setting(20_000, "steps played before the first update", "STEPS", least=0)
    update_period_steps: int = setting(4, "time between updates", "STEPS", least=1)
    updates_per_period: int = setting(1, "updates made each time", "N", least=1, most=10**6)
    reset_period_updates: int = setting(0, "if not 0, time between resets of the networks", "UPDATES", least=0)
    reset_kept_share: float = setting(
        0.5,
        "share of the torso's weights that a reset keeps",
        "P",
        least=0,
        most=1,
        needs=[need.flag("reset_period_updates")],
    )
    epsilon_greedy: bool = setting(
        False, "use the ε schedule beside the noise; always on without noise", needs=[need.flag("noisy")]
    )
    epsilon_start: float = setting(1.0, "ε at first; 0.05 with --init-from", "P", least=0, most=1, needs=[need.EPSILON])
    epsilon_end: float = setting(0.01, "ε falls to this", "P", least=0, most=1, needs=[need.EPSILON])
    epsilon_decay_steps: int = setting(
        62_500, "time that ε takes to fall", "STEPS", least=1, needs=[need.EPSILON, need.NO_DECAY_SHARE]
    )
    epsilon_decay_share: float = setting(
        0.0, "if not 0, that time as a share of the run", "P", least=0, most=1, needs=[need.EPSILON]
    )
    epsilon_schedule: str = setting(
        "linear",
        "exponential closes 63% of the gap in that time",
        choices=("linear", "exponential"),
        needs=[need.EPSILON],
    )
    epsilon_hold_steps: int = setting(0, "time that ε waits before it falls", "STEPS", least=0, needs=[need.EPSILON])
    epsilon_stop_steps: int = setting(0, "if not 0, ε is 0 from this step on", "STEPS", least=0, needs=[need.EPSILON])
    init_from: str = setting("", "start from this policy's weights, network and preprocessing", "POLICY")


@dataclass(frozen=True)
class EvaluationSettings:
    """Evaluation"""

    eval_every: int = setting(250_000, "time between evaluations; 0: only at the end", "STEPS", least=0, resumable=True)
    eval_episodes: int = setting(10, "games in every evaluation; 0 turns evaluation off", "N", least=0, resumable=True)
    eval_frames: int = setting(500_000, "if not 0, a budget in place of a count", "FRAMES", least=0, resumable=True)
    final_eval_episodes: int = setting(0, "if not 0, games in the last evaluation", "N", least=0, resumable=True)
    eval_epsilon: float = setting(0.001, "chance of a random action", "P", least=0, most=1, resumable=True)
    eval_noise: bool = setting(False, "keep the noise on in evaluation", resumable=True, needs=[need.flag("noisy")])
    eval_sticky_actions: float = setting(
        -1.0, "chance of a repeated action in evaluation; -1: as in training", "P", least=-1, below=1, resumable=True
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
    workers: int = setting(-1, "emulator processes; 0: none; -1: by the cores free", "N", least=-1, resumable=True)
    fast_path: bool = setting(True, "the tuned CPU update or CUDA graphs; off: plain PyTorch", resumable=True)
    compile: bool = setting(False, "torch.compile the update and acting; starting takes a minute", resumable=True)
    deterministic: bool = setting(False, "use only repeatable CUDA kernels; a CPU always does", resumable=True)
    log_every: int = setting(1000, "time between lines of metrics", "STEPS", least=1, resumable=True)
    checkpoint_every: float = setting(300.0, "time between checkpoints", "SECONDS", least=0, resumable=True)
    keep_replay: bool = setting(False, "keep a finished run's replay on disk; off in a sweep", resumable=True)
    track: str = setting("none", "also log to a tracker", choices=("none", "wandb", "mlflow"), resumable=True)
    label: str = setting("", "the variant's name in folders and comparisons", "NAME", resumable=True)


GROUPS = (
    EnvSettings, ScheduleSettings, ReplaySettings, NetworkSettings, LearnerSettings, EvaluationSettings, MachineSettings
)  # fmt: skip


@dataclass(frozen=True)
class Config(
    MachineSettings, EvaluationSettings, LearnerSettings, NetworkSettings, ReplaySettings, ScheduleSettings, EnvSettings
):
    preset: str = setting("paper", "the settings to start from", "NAME", resumable=True)

    def only(self, group: type[Group]) -> Group:
        return group(**{each.name: getattr(self, each.name) for each in fields(group)})  # type: ignore[arg-type]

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
        windows = f"n = {self.window_steps} and {self.num_envs} environment(s)"
        if self.learning_starts < (least := (self.window_steps + 1) * self.num_envs):
            raise BadInput(f"learning-starts must be at least {least} with {windows}, or no return is complete by then")
        if self.replay_capacity < (least := 2 * (self.history + self.window_steps) * self.num_envs):
            raise BadInput(f"replay-capacity must be at least {least} with history {self.history}, {windows}")


FIELDS = {each.name: each for each in fields(Config)}
# For a new run. A field's own default never changes, since a stored file means it by what it leaves out.
NEW_DEFAULTS: dict[str, Any] = {"keep_replay": True}
PARTS = [name for name, each in FIELDS.items() if each.metadata.get("part")]
RULES = [each.name for each in fields(EnvSettings) if each.name not in ("game", "env")]
READING = ("preprocessing", "observation", "image_size", "colour")  # the rules that belong to the agent, not the task
