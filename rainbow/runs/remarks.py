"""What `train` and `sweep` say about a run that is finished, or is being extended."""

import shlex
from dataclasses import asdict
from pathlib import Path

from rainbow.runs.folder import RunFolder
from rainbow.runs.request import Request
from rainbow.settings.config import FIELDS, Config
from rainbow.settings.field import flag_name
from rainbow.settings.parts import named_code, part_flag
from rainbow.settings.resolve import merge

_OF_THE_LAST_EVALUATION = (
    "eval_episodes", "eval_frames", "final_eval_episodes", "eval_epsilon", "eval_noise", "eval_sticky_actions"
)  # fmt: skip


def what_next(config: Config, folder: RunFolder) -> str:
    lines = [f"Done. To play the final network: {_evaluate_command(config, folder.path)}"]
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


def extension(stored: Config, config: Config) -> str:
    return (
        f"Extending the run from {stored.steps:,} to {config.steps:,} steps. β, the step size and ε keep their "
        f"schedules, which were laid out for {config.scheduled_steps:,} steps, and then hold their last values."
    )


def unused_evaluation_settings(request: Request, path: Path) -> list[str]:
    """For a finished run: the new settings that come too late, and the command on `path` that would do instead."""
    config, stored, given = request.config, RunFolder(request.run_dir).read_config(), merge(*request.layers)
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


def _evaluate_command(config: Config, path: Path) -> str:
    code = named_code(asdict(config))
    flags = [part_flag(name, code[name]) for name in ("env", "wrappers", "torso", "head") if ":" in code.get(name, "")]
    return " ".join(["rainbow evaluate", shlex.quote(str(path)), *flags])
