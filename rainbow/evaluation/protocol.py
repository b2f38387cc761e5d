"""How an evaluation is played, beside the rules of its environment, and the record that it leaves."""

from dataclasses import asdict, dataclass
from statistics import fmean, stdev

from rainbow.envs.published import human_normalized, published_scores
from rainbow.runs.records import Record
from rainbow.runs.scoring import BARE_REWARDS
from rainbow.settings.config import Config, EnvSettings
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

    def report(self, env: EnvSettings, episodes: list[tuple[float, bool]], frames: int) -> Record:
        """`episodes` has each one's score, and whether a cap cut it."""
        scores, usual_game = [score for score, _ in episodes], env.flavour if env.game else ""
        reference = published_scores().get(usual_game)
        return {
            "game": env.task,
            "scores": scores,
            "mean": fmean(scores),
            "std": stdev(scores) if len(scores) > 1 else None,
            "human_normalized": human_normalized(usual_game, fmean(scores)),
            "random_score": reference.random if reference else None,
            "truncated": sum(truncated for _, truncated in episodes),
            "frames_played": frames,
            "protocol": self.as_recorded(env),
        }


def run_protocol(config: Config, is_last: bool, seed: int = 0) -> Protocol:
    """How a run evaluates as it trains."""
    final_episodes = config.final_eval_episodes if is_last else 0
    frame_budget = 0 if final_episodes or not config.eval_episodes else config.eval_frames
    episodes = 0 if frame_budget else final_episodes or config.eval_episodes
    return Protocol(episodes, frame_budget, config.eval_epsilon, config.eval_noise, seed)
