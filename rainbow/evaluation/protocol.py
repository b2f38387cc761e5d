"""How an evaluation is played, beside the rules of its environment."""

from dataclasses import asdict, dataclass

from rainbow.runs.records import Record
from rainbow.runs.scoring import BARE_REWARDS
from rainbow.settings.config import EnvSettings
from rainbow.settings.keywords import with_digests


@dataclass(frozen=True)
class Protocol:
    episodes: int
    frame_budget: int  # if not 0, games are started until this many frames are played, and `episodes` is unused
    epsilon: float
    noise: bool
    seed: int

    def as_recorded(self, env: EnvSettings) -> Record:
        return asdict(self) | with_digests(env.rules) | ({BARE_REWARDS: True} if env.wrappers else {})
