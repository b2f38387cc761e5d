"""What `train` and `sweep` say about a run that is finished, or is being extended."""

import math
import shlex
from dataclasses import asdict
from pathlib import Path
from statistics import variance

from rainbow.agent.policy_file import read_policy_file
from rainbow.runs.collapse import describe_collapse
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import summarize
from rainbow.runs.records import Record
from rainbow.runs.request import Request
from rainbow.settings.config import FIELDS, Config
from rainbow.settings.field import flag_name
from rainbow.settings.parts import named_code, part_flag

_OF_THE_LAST_EVALUATION = (
    "eval_episodes", "eval_frames", "final_eval_episodes", "eval_epsilon", "eval_noise", "eval_sticky_actions"
)  # fmt: skip


def what_next(config: Config, folder: RunFolder) -> str:
    if config.is_a_log:
        return _after_a_log(config, folder)
    is_decayed = config.learning_rate_decay > 0
    lines = [each] if (each := which_policy(folder)) else []
    if steps := (folder.read_record() or {}).get("simulator_steps"):
        lines.append(
            f"The simulator took {steps:,} steps in all: {config.steps:,} to train, "
            "and the rest to try it out and to evaluate."
        )
    network = "it" if folder.delivered.exists() else "the final network"
    lines.append(f"Done. To play {network}: {_evaluate_command(config, folder.path)}")
    if earlier := _outgrown(evaluations := folder.read_evaluations()):
        lines.append(
            f"It was still improving, from {earlier['mean']:,.6g} at step {earlier['step']:,} to "
            f"{evaluations[-1]['mean']:,.6g}. To go on, repeat the command with --steps {2 * config.steps}"
            + ("; add a new --run-dir to start over, with a step size that falls more slowly." if is_decayed else ".")
        )
    if (folder.read_record() or {}).get("has_replay"):
        size = sum(path.stat().st_size for path in folder.resume.iterdir())
        code = [part_flag(*each) for each in named_code(asdict(config)).items()]
        command = " ".join(["rainbow train --run-dir", shlex.quote(str(folder.path)), *code, "--no-keep-replay"])
        is_python = any("MODULE:" in flag for flag in code)
        lines.append(
            f"The replay is kept for a larger --steps, and resume/ takes {size / 1e6:,.2f} MB. "
            f"To free the replay: {'repeat the call with keep_replay=False' if is_python else command}"
        )
    else:
        lines.append("The replay was dropped, so a larger --steps would first refill it.")
    return "\n".join(lines)


def _after_a_log(config: Config, folder: RunFolder) -> str:
    lines = ["No score was measured, as there is no simulator."]
    if held_out := (folder.read_record() or {}).get("agreement"):
        lines.append(
            f"On {held_out['episodes']:,} held-out episode(s) of the log, the policy takes the logged action in "
            f"{held_out['share']:.1%} of {held_out['steps']:,} steps; their commonest action alone has "
            f"{held_out['share_of_the_commonest_action']:.1%}. That shows how near it stays, and not how good it is."
        )
    return "\n".join([*lines, f"Done. To score it: {_evaluate_command(config, folder.path)} --env ID"])


def which_policy(folder: RunFolder) -> str:
    """What to know of a run whose latest policy is not its best, or nothing."""
    if folder.delivered.exists() and (evaluation := folder.delivered_evaluation()):
        return (
            f"The policy of step {evaluation['step']:,} beat the final one on the same new episodes, so the run stands "
            f"for it. On those of the last evaluation: {summarize(evaluation)}"
        )
    if (folder.read_record() or {}).get("status") == "done" and _has_no_better_policy(folder):
        return ""
    return describe_collapse(folder.sample_metrics(), folder.read_evaluations())


def _has_no_better_policy(folder: RunFolder) -> bool:
    """Whether the final one has beaten an earlier one that had only been lucky."""
    evaluations = folder.read_evaluations()
    return (
        len(evaluations) > 1
        and folder.best.exists()
        and read_policy_file(folder.best).header.step == evaluations[-1]["step"]
    )


def length_is_settled(steps: int) -> str:
    return (
        f"--minutes acts only on a first start. The length stays at {steps:,} steps, and a larger --steps extends it."
    )


def extension(stored: Config, config: Config) -> str:
    return (
        f"Extending the run from {stored.steps:,} to {config.steps:,} steps. β, the step size and ε keep their "
        f"schedules, which were laid out for {config.scheduled_steps:,} steps, and then hold their last values."
    )


def unused_evaluation_settings(request: Request, path: Path) -> list[str]:
    """For a finished run: the new settings that come too late, and the command on `path` that would do instead."""
    config, stored, given = request.config, RunFolder(request.run_dir).read_config(), request.given
    changed = {name for name in given if name in FIELDS and getattr(config, name) != getattr(stored, name)}
    warnings = []
    if config.eval_episodes and changed.intersection(_OF_THE_LAST_EVALUATION):
        by_frames = config.eval_frames and not config.final_eval_episodes
        episodes = config.final_eval_episodes or config.eval_episodes
        flags = [f"--frames {config.eval_frames}" if by_frames else f"--episodes {episodes}"]
        flags += [f"--epsilon {config.eval_epsilon:g}", "--noise" if config.eval_noise else "--no-noise"]
        flags += [f"--sticky-actions {config.eval_sticky_actions:g}"] if config.eval_sticky_actions >= 0 else []
        warnings.append(
            "a finished run is not evaluated again; for the new settings, use "
            f"{_evaluate_command(config, path)} {' '.join(flags)} --save NAME"
        )
    if late := [f"--{flag_name(name)}" for name in ("eval_every", "snapshots") if name in changed]:
        warnings.append(
            f"{' and '.join(late)} cannot act on steps that are past; "
            f"the policies that were kept are scored by {_evaluate_command(config, path)} --step all"
        )
    return warnings


def _outgrown(evaluations: list[Record]) -> Record | None:
    """The best evaluation of the first 70% of the run, if the last beats it by more than luck and more than a little.

    That is by two standard errors, and by a twentieth of the whole rise.
    """
    early = [each for each in evaluations if each["step"] <= 0.7 * evaluations[-1]["step"]]
    if not early:
        return None
    best, last = max(early, key=lambda each: each["mean"]), evaluations[-1]
    if min(len(best["scores"]), len(last["scores"])) < 2:
        return None
    error = math.sqrt(sum(variance(each["scores"]) / len(each["scores"]) for each in (best, last)))
    rise = last["mean"] - min(each["mean"] for each in early)
    return best if last["mean"] - best["mean"] > max(2 * error, rise / 20) else None


def _evaluate_command(config: Config, path: Path) -> str:
    code = named_code(asdict(config))
    flags = [part_flag(name, code[name]) for name in ("env", "wrappers", "torso", "head") if ":" in code.get(name, "")]
    return " ".join(["rainbow evaluate", shlex.quote(str(path)), *flags])
