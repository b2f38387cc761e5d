"""Turning `--minutes` into settings, which are stored, so that the run still repeats and resumes exactly."""

from dataclasses import replace
from pathlib import Path

from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.protocol import run_protocol
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import duration
from rainbow.settings.config import Config
from rainbow.settings.files import Layer
from rainbow.settings.parts import Parts
from rainbow.training.planning import timing
from rainbow.training.planning.plan import Plan, make_plan
from rainbow.training.planning.timing import Pace, measure_pace, time_evaluation

_MOST_REHEARSAL_SECONDS = 5.0
_MOST_STEPS = 10**15
_EVALUATION_SHARE = 0.1  # of the time, where episodes could take far more
_MOST_START_UP_SHARE = 0.5  # of the time: the first run after an install also compiles, and must still get to learn


def fitted_to(
    minutes: float, config: Config, source: EnvSource, parts: Parts, fits_evaluation: bool, spent_seconds: float = 0
) -> Layer:
    """The steps of a new run that ends that long after its start, which was `spent_seconds` ago.

    A half-trained agent may play very long episodes. If those could overrun the time, and `fits_evaluation` allows it,
    each evaluation gets a budget of frames in place of its count of episodes.
    """
    started, seconds = timing.perf_counter() - spent_seconds, 60 * minutes

    def planned(layer: Layer) -> Plan:  # as a short run, since the preset's own length may not fit this machine
        short = min(config.steps, config.learning_starts + timing.REHEARSAL_STEPS)
        return make_plan(replace(config, steps=short, **layer), RunFolder(Path("unused")), source, parts)

    layer: Layer = {}
    plan, rehearsal = planned(layer), min(_MOST_REHEARSAL_SECONDS, seconds / 30)
    pace = measure_pace(plan, rehearsal)
    count = timing.evaluations_in_line(plan, _steps_in(seconds, pace, plan)) + 1
    most_steps = (count - 1) * _longest_evaluation(plan, False) + _longest_evaluation(plan, True)
    if fits_evaluation and most_steps * pace.evaluation_step > 2 * _EVALUATION_SHARE * seconds:
        layer = {"eval_frames": 1, "final_eval_episodes": 0}  # such a small budget is played one episode at a time
        step, set_up = time_evaluation(planned(layer), rehearsal / 16)
        pace = pace._replace(evaluation_step=step, evaluation_set_up=set_up)
        steps_each = min(
            _EVALUATION_SHARE * seconds / count / pace.evaluation_step, timing.evaluation_steps(plan, is_last=True)
        )
        layer["eval_frames"] = max(1, _rounded(steps_each * config.frames_per_step))
        plan = planned(layer)
    start_up = timing.perf_counter() - started + pace.set_up + pace.evaluation_set_up
    seconds_left = seconds - min(start_up, _MOST_START_UP_SHARE * seconds)
    if (least := pace.seconds(plan, _fewest_steps(config))) > seconds_left:
        raise BadInput(
            f"--minutes {minutes:g} leaves no time to learn: the warm-up and the last evaluation take about "
            f"{duration(least)} here; give more, or lower --learning-starts or --eval-episodes"
        )
    return layer | {"steps": _steps_in(seconds_left, pace, plan)}


def _longest_evaluation(plan: Plan, is_last: bool) -> float:
    """In steps, if every episode lasts until it is cut off."""
    protocol = run_protocol(plan.config, is_last)
    longest = timing.longest_episode(plan)
    return protocol.episodes * longest or 2 * protocol.frame_budget / plan.config.frames_per_step


def _steps_in(seconds: float, pace: Pace, plan: Plan) -> int:
    low, high = _fewest_steps(plan.config), _MOST_STEPS
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if pace.seconds(plan, middle) <= seconds else (low, middle)
    return max(_fewest_steps(plan.config), _rounded(low))


def _fewest_steps(config: Config) -> int:
    return config.learning_starts + config.update_period_steps


def _rounded(number: float) -> int:
    """To three digits."""
    return int(float(f"{number:.3g}"))
