"""The settings of the algorithm: its network, its update, its replay and its schedules."""

import math
from dataclasses import dataclass

from rainbow.settings import needs as need
from rainbow.settings.fast import BOTH, GRAPHS, NOT_IQN, NOT_ON_ATARI, PLAIN_TORSOS, SHIFTS
from rainbow.settings.field import part, setting

MOST_FUTURE_STEPS = 100
_USUAL_QUANTILES = 32


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    history: int = setting(4, "observations stacked into one input", "N", least=1, most=255, fast=NOT_ON_ATARI)
    torso: str = part(
        ("paper", "data-efficient", "small", "padded", "impala", "light-impala"),
        "from an input to features; the built-in ones differ on images only",
        needs=[need.IMAGES_OR_OWN],
        fast=PLAIN_TORSOS,
    )
    torso_width: int = setting(
        1, "multiplies the channels of an image's torso", "N", least=1, most=1000, needs=[need.IMAGES], fast=GRAPHS
    )
    pooled_size: int = setting(
        0,
        "if not 0, max-pool an image's features to this side",
        "N",
        least=0,
        most=100,
        needs=[need.IMAGES],
        fast=GRAPHS,
    )
    standardise: bool = setting(
        False,
        "scale vector inputs by their running statistics; on with --env",
        needs=[need.BUILT_IN_VECTORS],
        fast=BOTH,
    )
    layer_norm: bool = setting(False, "normalise the channels before each ReLU of the torso", fast=NOT_ON_ATARI)
    spectral_norm: bool = setting(
        False, "normalise the weights of impala's residual convolutions", needs=[need.IMAGES], fast=GRAPHS
    )
    min_max_features: bool = setting(False, "stretch each sample's features to fill [0, 1]", fast=GRAPHS)
    first_padding: int = setting(
        0,
        "zero padding of the first convolution",
        "PIXELS",
        least=0,
        most=4,
        needs=[need.IMAGES, need.PLAIN_CONVOLUTIONS],
        fast=GRAPHS,
    )
    hidden_units: int = setting(512, "width of each stream", "N", least=1, most=10**6, fast=BOTH)
    shared_hidden: bool = setting(False, "one hidden layer for both streams", needs=[need.flag("dueling")], fast=GRAPHS)
    initial_weights: str = setting(
        "torch",
        "he is larger; contrast also centres the first filters; motion blinds half of those to all that is still",
        choices=("torch", "he", "contrast", "motion", "xavier"),
        fast=BOTH,
    )
    dueling: bool = setting(True, "separate value and advantage streams", fast=BOTH)
    distributional: bool = setting(
        True, "learn a distribution of returns; off: one value and the Huber loss", fast=BOTH
    )
    head: str = part(
        ("auto", "categorical", "hl-gauss", "qr-dqn", "iqn", "scalar"),
        "what the outputs mean, and their loss; auto goes by --distributional and --quantiles",
        needs=[need.HEAD_IN_USE],
        fast=NOT_IQN,
    )
    atoms: int = setting(
        51, "points that the distribution is made of", "N", least=2, most=10**6, needs=[need.ATOMS], fast=BOTH
    )
    adaptive_range: bool = setting(
        False, "the value range follows the returns; on with --env, unless a range is given", fast=BOTH
    )
    value_min: float = setting(-10.0, "return of the first atom", "X", needs=[need.ATOMS], fast=BOTH)
    value_max: float = setting(10.0, "return of the last atom", "X", needs=[need.ATOMS], fast=BOTH)
    quantiles: int = setting(
        0,
        "if not 0, IQN with this many quantiles in place of atoms; also qr-dqn's count, else 32",
        "N",
        least=0,
        most=1000,
        needs=[need.QUANTILE_HEAD],
        fast=NOT_IQN,
    )
    noisy: bool = setting(True, "explore with noisy layers; off: plain layers and the ε schedule", fast=BOTH)
    noise_sigma: float = setting(
        0.1, "σ0, the initial size of the noise", "X", least=0, needs=[need.flag("noisy")], fast=BOTH
    )

    @property
    def head_kind(self) -> str:
        """The head in use: a built-in one's name, or a user's MODULE:FUNCTION."""
        if not self.distributional:
            return "scalar"
        return self.head if self.head != "auto" else "iqn" if self.quantiles else "categorical"

    @property
    def is_categorical(self) -> bool:
        """Whether the outputs are logits over atoms."""
        return self.head_kind in ("categorical", "hl-gauss")

    @property
    def has_quantiles(self) -> bool:
        return self.head_kind in ("qr-dqn", "iqn")

    @property
    def quantile_count(self) -> int:
        return self.quantiles or _USUAL_QUANTILES

    @property
    def is_residual(self) -> bool:
        return self.torso in ("impala", "light-impala")

    @property
    def own_parts(self) -> dict[str, str]:
        """The user's code that playing needs: setting → MODULE:FUNCTION."""
        return {setting: name for setting, name in (("torso", self.torso), ("head", self.head_kind)) if ":" in name}

    def describe_parts(self) -> str:
        return f"the torso {self.torso} and the head {self.head_kind}"


@dataclass(frozen=True)
class LearnerSettings:
    """Learning"""

    batch_size: int = setting(32, "transitions in one update", "N", least=1, fast=BOTH)
    learning_rate: float = setting(6.25e-5, "the optimiser's step size", "X", above=0, fast=BOTH)
    learning_rate_decay: float = setting(
        0.0, "share of the step size that is gone by the last update", "P", least=0, most=1, fast=BOTH
    )
    first_learning_rate: float = setting(
        0.0,
        "if not 0, the step size at the start and after a reset",
        "X",
        least=0,
        needs=[need.flag("anneal_updates")],
        fast=BOTH,
    )
    input_rate_factor: float = setting(
        1.0, "multiplies the step size of the first layer's weights", "X", above=0, needs=[need.ADAM], fast=BOTH
    )
    adam_epsilon: float = setting(1.5e-4, "Adam's ε", "X", above=0, needs=[need.ADAM], fast=BOTH)
    weight_decay: float = setting(0.0, "AdamW's decay, of all but biases and other vectors", "X", least=0, fast=BOTH)
    max_gradient_norm: float = setting(10.0, "the gradient is scaled down to this norm", "X", above=0, fast=BOTH)
    target_period_updates: int = setting(
        2000, "time between copies to the target network", "UPDATES", least=1, fast=BOTH
    )
    target_rate: float = setting(
        1.0, "share of the way that a copy moves the target network", "P", above=0, most=1, fast=BOTH
    )
    act_with_target: bool = setting(False, "the target network plays, and is the saved policy", fast=BOTH)
    double: bool = setting(True, "the online network picks the next action; off: the target does", fast=BOTH)
    priority_signal: str = setting(
        "cross-entropy",
        "what priorities measure",
        choices=("cross-entropy", "kl"),
        needs=[need.flag("priority"), need.ATOMS],
        fast=BOTH,
    )
    pal: bool = setting(False, "prioritized approximation loss; turns off priority and distributional", fast=BOTH)
    pal_exponent: float = setting(
        0.6, "α of the prioritized approximation loss", "X", least=0, most=1, needs=[need.flag("pal")], fast=BOTH
    )
    pal_threshold: float = setting(
        0.01, "κ of the prioritized approximation loss", "X", above=0, needs=[need.flag("pal")], fast=BOTH
    )
    munchausen: bool = setting(False, "soft targets, with a penalty for an action that the policy dislikes", fast=BOTH)
    munchausen_scale: float = setting(
        0.9, "α, the weight of that penalty", "X", least=0, most=1, needs=[need.flag("munchausen")], fast=BOTH
    )
    munchausen_temperature: float = setting(
        0.03, "temperature of Munchausen's policy", "X", least=1e-6, needs=[need.flag("munchausen")], fast=BOTH
    )
    log_share: float = setting(
        0.0,
        "share of each batch that comes from the log; 0.5 with --data",
        "P",
        least=0,
        most=1,
        needs=[need.DATA],
        fast=BOTH,
    )
    cql_weight: float = setting(
        0.0,
        "α of CQL, which holds the policy near the log's actions; 0.2 with no --env",
        "X",
        least=0,
        needs=[need.DATA],
        fast=BOTH,
    )
    auxiliary_loss: str = part(("none", "spr"), "a second loss, added to Rainbow's", fast=GRAPHS)
    spr_steps: int = setting(
        5, "how far ahead spr predicts", "STEPS", least=1, most=MOST_FUTURE_STEPS, needs=[need.SPR], fast=GRAPHS
    )
    spr_weight: float = setting(
        5.0, "weight of spr's mean squared distance", "X", above=0, needs=[need.SPR], fast=GRAPHS
    )
    spr_batch_norm: bool = setting(False, "BatchNorm in spr's model of transitions", needs=[need.SPR], fast=GRAPHS)
    reward_bonus: str = part(("none",), "a module that adds to the return, in training only", fast=GRAPHS)
    optimizer: str = part(("adam",), "what moves the weights")
    augmentation: str = part(
        ("none", "shift", "intensity", "shift-intensity"), "changes the observations that updates see", fast=SHIFTS
    )
    shift_pixels: int = setting(
        4, "the furthest that a shift moves an image", "PIXELS", least=1, most=64, needs=[need.SHIFT], fast=BOTH
    )
    tf32: bool = setting(
        False, "let CUDA round products to TensorFloat-32, which changes the numbers", needs=[need.CUDA], fast=BOTH
    )
    precision: str = setting(
        "float32",
        "of the torso's products in an update; bf16 changes the numbers",
        choices=("float32", "bf16"),
        fast=GRAPHS,
    )

    @property
    def logged_samples(self) -> int:
        """In each batch."""
        return math.ceil(self.log_share * self.batch_size)

    @property
    def rate_varies(self) -> bool:
        return bool(self.learning_rate_decay or self.first_learning_rate)


@dataclass(frozen=True)
class ReplaySettings:
    """Replay"""

    data: str = setting(
        "", "logged decisions to learn from: a table, an .npz or a Minari dataset", "LOG", resumable=True
    )
    columns: str = setting("", "which column of the log is which", "NAME=COLUMN", resumable=True, needs=[need.DATA])
    action_names: str = setting(
        "", "the log's words for the actions, in the environment's order", "WORD", resumable=True, needs=[need.DATA]
    )
    replay_capacity: int = setting(1_000_000, "size of the replay", "TRANSITIONS", least=1, needs=[need.PLAYING])
    replay_storage: str = setting(
        "auto",
        "auto and compact take a GPU's memory if it has room; in RAM, auto compresses only if that is short",
        choices=("auto", "compact", "raw", "compressed", "device"),
        resumable=True,
    )
    priority: bool = setting(True, "prioritized sampling; off: uniform")
    priority_exponent: float = setting(
        0.5, "a priority is the loss or error to this power", "X", least=0, most=4, needs=[need.flag("priority")]
    )
    beta_start: float = setting(
        0.4, "importance exponent β at the first update", "X", least=0, most=1, needs=[need.PRIORITIES]
    )
    beta_end: float = setting(1.0, "β at the last update", "X", least=0, most=1, needs=[need.PRIORITIES])
    multi_step: bool = setting(True, "n-step returns; off: n = 1")
    n_step: int = setting(3, "n, the length of a return", "STEPS", least=1, needs=[need.flag("multi_step")])
    discount: float = setting(0.99, "discount a step", "X", least=0, most=1)
    anneal_updates: int = setting(0, "time to leave each --first- value", "UPDATES", least=0, needs=[need.FIRST_VALUE])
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
    first_priority_exponent: float = setting(
        0.0,
        "if not 0, the priority exponent at the start and after a reset",
        "X",
        least=0,
        most=4,
        needs=[need.flag("anneal_updates"), need.PRIORITIES],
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

    preset_version: int = setting(1, "which version of the preset; a new run takes the latest", "N", least=1)
    preset_kind: str = setting(
        "any",
        "the kind of task that auto chooses its settings for; found from the task",
        choices=("any", "vector", "grid", "image", "many"),
    )
    seed: int = setting(1, "seed of every generator", "N", least=0)
    steps: int = setting(50_000_000, "length of the run, all environments together", "STEPS", least=1, resumable=True)
    schedule_steps: int = setting(
        0, "if not 0, schedules end here and then hold; extending a run sets it", "STEPS", least=0
    )
    num_envs: int = setting(
        1, "environments played at once", "N", least=1, most=16_384, needs=[need.COPIES, need.PLAYING]
    )
    vector: bool = setting(
        False, "train on the environment's vector form; on if it has no other, or from 64 copies", needs=[need.ENV]
    )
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
    repeat_share: float = setting(
        0.0, "share of episodes in which a random action is repeated", "P", least=0, most=1, needs=[need.EPSILON]
    )
    unpooled_share: float = setting(
        0.0,
        "share of training games in which a frame is one screen, as in Gymnasium's ALE/…-v5",
        "P",
        least=0,
        most=1,
        needs=[need.GAME],
    )
    init_from: str = setting("", "start from this policy's weights, network and preprocessing", "POLICY")
