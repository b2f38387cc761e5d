"""Under `auto`, a finished run stands for the better of its final policy and its best earlier one."""

from collections.abc import Callable
from dataclasses import replace

from rainbow.agent.policy_file import PolicyFile, read_policy_file, write_policy_file
from rainbow.digests import derive_seed
from rainbow.evaluation.protocol import Protocol, evaluation_seed, run_protocol
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import Record
from rainbow.settings.config import Config

_MOST_CHOOSING_EPISODES = 50


def deliver(
    config: Config, folder: RunFolder, final: PolicyFile, play: Callable[[PolicyFile, Protocol], Record]
) -> Record | None:
    """Both play the same fresh episodes. If the earlier one wins, this returns its score on the last evaluation's."""
    last_evaluation = folder.read_evaluations(only_the_last=True)
    if not (last_evaluation and folder.best.exists()):
        return None
    best = read_policy_file(folder.best)
    if best.header.step == final.header.step:
        return None
    reporting = run_protocol(config, is_last=True, seed=evaluation_seed(config, config.steps))
    choosing = replace(
        reporting,
        episodes=min(reporting.episodes, _MOST_CHOOSING_EPISODES),
        most_frames=reporting.most_frames // 2,
        seed=derive_seed(config.seed, "delivery") % 2**31,
    )
    if play(best, choosing)["mean"] <= play(final, choosing)["mean"]:
        write_policy_file(folder.best, replace(final.header, score=last_evaluation[0]["mean"]), final.weights)
        return None
    step, evaluation = best.header.step, play(best, reporting)
    write_policy_file(folder.delivered, replace(best.header, score=evaluation["mean"]), best.weights)
    return {"step": step, "frames": step * config.frames_per_step} | evaluation
