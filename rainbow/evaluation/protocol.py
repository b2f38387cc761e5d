"""How an evaluation is played, beside the rules of its environment, and the record that it leaves."""

from dataclasses import asdict, dataclass
from statistics import fmean, stdev

from rainbow.digests import derive_seed
from rainbow.envs.published import human_normalized, published_scores
from rainbow.envs.source import EnvSource
from rainbow.evaluation.episodes import Episode
from rainbow.runs.records import Record
from rainbow.runs.scoring import BARE_REWARDS
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.keywords import with_texts_hidden
from rainbow.settings.resolve import as_preset

_LONG_EPISODE_FRAMES = 10_000
_MOST_COPIES_OF_AN_ENV, _MOST_CHEAP_COPIES = 4, 100  # a user's simulator may be heavy


@dataclass(frozen=True)
class Protocol:
    episodes: int
    frame_budget: int  # if not 0, episodes are started until this many frames are played, and `episodes` is unused
    epsilon: float
    noise: bool
    seed: int
    most_frames: int = 0  # if not 0, no more of the `episodes` are started once this many frames are played

    def starts_another(self, episodes: int, frames: int) -> bool:
        """Once that many have been started and played."""
        if self.frame_budget:
            return frames < self.frame_budget
        return episodes < self.episodes and not 0 < self.most_frames <= frames

    def episodes_at_once(self, source: EnvSource, most_games: int = 1) -> int:
        spaces = source.spaces
        is_cheap = (spaces.has_vector_form or spaces.vector_copies == 0) and not (spaces.is_a_loop or spaces.is_slow)
        most = most_games if source.settings.game else _MOST_CHEAP_COPIES if is_cheap else _MOST_COPIES_OF_AN_ENV
        # Under a budget, few enough that the episodes still in play when it runs out cannot much more than double it.
        wanted = self.frame_budget // source.settings.max_episode_frames if self.frame_budget else self.episodes
        return source.copies(max(1, min(spaces.vector_copies or most, wanted)))

    def as_recorded(self, env: EnvSettings) -> Record:
        own = {name: value for name, value in asdict(self).items() if name != "most_frames"}
        return own | with_texts_hidden(env.rules) | ({BARE_REWARDS: True} if env.wrappers else {})

    def report(self, env: EnvSettings, episodes: list[Episode]) -> Record:
        scores, usual_game = [each.score for each in episodes], env.flavour if env.game else ""
        reference = published_scores().get(usual_game)
        return {
            "game": env.task,
            "scores": scores,
            "mean": fmean(scores),
            "std": stdev(scores) if len(scores) > 1 else None,
            "human_normalized": human_normalized(usual_game, fmean(scores)),
            "random_score": reference.random if reference else None,
            "truncated": sum(each.was_cut for each in episodes),
            "frames_played": sum(each.frames for each in episodes),
            "protocol": self.as_recorded(env),
        }


def run_protocol(config: Config, is_last: bool, seed: int = 0) -> Protocol:
    """How a run evaluates as it trains."""
    final_episodes = config.final_eval_episodes if is_last else 0
    frame_budget = 0 if final_episodes or not config.eval_episodes else config.eval_frames
    episodes = 0 if frame_budget else final_episodes or config.eval_episodes
    preset = as_preset(config)
    is_left_to_auto = config.preset == "auto" and episodes in (preset.eval_episodes, preset.final_eval_episodes)
    most_frames = episodes * _LONG_EPISODE_FRAMES if is_left_to_auto and config.env else 0
    return Protocol(episodes, frame_budget, config.eval_epsilon, config.eval_noise, seed, most_frames)


def evaluation_seed(config: Config, step: int) -> int:
    """With --env, all but the last play the same episodes, so that the best is not merely the luckiest."""
    return derive_seed(config.seed, "evaluation", 0 if config.env and step < config.steps else step) % 2**31
