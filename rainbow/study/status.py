"""`rainbow status` in words: progress, time left, and what looks wrong with a run."""

import heapq
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, harmonic_mean

from rainbow.runs.advice import which_policy
from rainbow.runs.finding import STATES, RunStatus, find_runs
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import duration, pinned_values, summarize
from rainbow.runs.records import Record
from rainbow.runs.scoring import score_text
from rainbow.settings.config import Config
from rainbow.settings.variants import variant_name

_RECENT_LINES = 10
_NEARLY_ALL = 0.9
_BARS, _CURVE_BARS = "▁▂▃▄▅▆▇█", 30
_YOUNG_SHARE = 0.1  # of a run


def describe_folder(root: Path) -> str:
    runs = find_runs(root)
    if runs[0].path == root:
        return _describe_run(runs[0])
    names = [run.path.relative_to(root).as_posix() for run in runs]
    width = max(map(len, names))
    rows = [f"{name:<{width}}  {_progress(run, with_score=True)}" for name, run in zip(names, runs, strict=True)]
    return "\n".join([*rows, "", summary(runs)])


def summary(runs: list[RunStatus], at_once: int = 0) -> str:
    """`at_once` is a sweep's number of jobs, which holds also between the end of one and the start of the next."""
    counts = Counter(run.state for run in runs)
    text = f"{len(runs)} run(s): " + ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    if counts["done"] == len(runs):
        return text
    text += f"; {sum(run.step for run in runs) / max(1, sum(run.steps for run in runs)):.0%} of the steps"
    at_once = max(at_once, counts["running"])
    if seconds := _seconds_left(runs, at_once or 1):
        text += f"; about {duration(seconds)} left" + ("" if at_once else " at one run at a time")
    return text


def _seconds_left(runs: list[RunStatus], at_once: int) -> float:
    """Each waiting run takes the first place that comes free. A run's speed is at first its peers', then its own."""
    timed = [(run, run.steps_per_second) for run in runs if run.steps_per_second]
    by_task = defaultdict(list)
    for run, speed in [(run, speed) for run, speed in timed if _maturity(run) == 1] or timed:
        by_task[run.path.parent].append(speed)
    if not (usual := {task: harmonic_mean(each) for task, each in by_task.items()}):
        return 0
    overall, ends = harmonic_mean(list(usual.values())), [0.0] * at_once
    for run in sorted((run for run in runs if run.state != "failed"), key=lambda run: run.state != "running"):
        peers, own_weight = usual.get(run.path.parent, overall), _maturity(run)
        speed = harmonic_mean([run.steps_per_second or peers, peers], [own_weight, 1 - own_weight])
        heapq.heapreplace(ends, ends[0] + (run.steps - run.step) / speed)
    return max(ends)


def _maturity(run: RunStatus) -> float:
    """From 0 to 1, over a run's first steps."""
    return min(1, run.step / max(1, _YOUNG_SHARE * run.steps))


def diagnose(
    config: Config, metrics: list[Record], evaluations: list[Record], reward_range: list[float] | None = None
) -> list[str]:
    """What looks wrong, judged on the last lines of metrics and the last evaluation."""

    def recent(name: str) -> float:
        return fmean([line[name] for line in metrics[-_RECENT_LINES:] if name in line] or [0])

    findings = []
    if metrics and not config.data and not any(line["reward_share"] for line in metrics):
        findings.append("No reward seen yet, so there is nothing to learn from. --epsilon-greedy explores more.")
    for name in metrics[-1] if metrics else []:
        if name.startswith("action_share/") and recent(name) >= _NEARLY_ALL:
            findings.append(
                f"One action nearly always: {name.split('/')[1]} is {recent(name):.0%} of recent steps. "
                "--epsilon-greedy or a larger --noise-sigma explores more."
            )
    if finding := pinned_values(config, recent("end_atom_mass"), reward_range):
        findings.append(finding)
    capped = max([recent("truncated_share")] + [last["truncated"] / len(last["scores"]) for last in evaluations[-1:]])
    if config.game and capped >= 0.5:  # elsewhere, as in CartPole, lasting to the cap may be the aim
        findings.append(
            f"Episodes are idling to the cap: {capped:.0%} of recent ones were cut at {config.max_episode_frames:,} "
            "frames. Some games wait for --fire-on-reset; or --max-episode-frames is too low."
        )
    if config.priority and recent("priority_ess") >= _NEARLY_ALL:
        flat_signal = config.is_categorical and config.priority_signal != "kl"
        findings.append(
            f"Priorities are nearly uniform (effective sample size {recent('priority_ess'):.2f}), so they change "
            "little." + (" That is usual early on; --priority-signal kl spreads them." if flat_signal else "")
        )
    return findings


def _describe_run(run: RunStatus) -> str:
    lines = [f"{run.path}: {_progress(run)}"]
    if config := run.config:
        folder = RunFolder(run.path)
        metrics, evaluations = folder.read_metrics(), folder.read_evaluations()
        lines.append(f"{config.task}, {variant_name(config)}, preset {config.preset}, seed {config.seed}")
        lines += _score_curve(metrics, run.score)
        lines += [f"Evaluation at step {last['step']:,}: {summarize(last)}" for last in evaluations[-1:]]
        findings = diagnose(config, metrics, evaluations, (folder.read_record() or {}).get("reward_range"))
        findings += filter(None, [which_policy(folder)])
        lines += findings or ["Nothing looks wrong." if metrics else "No metrics yet."]
    return "\n".join(lines)


def _score_curve(metrics: list[Record], recent: float | None) -> list[str]:
    """The curve has a bar for each equal share of the log's lines."""
    if not (scores := [line["score"] for line in metrics if line.get("score") is not None]):
        return []
    count = min(len(scores), _CURVE_BARS)
    means = [fmean(scores[len(scores) * bar // count : len(scores) * (bar + 1) // count]) for bar in range(count)]
    low, high = min(means), max(means)
    curve = "".join(_BARS[round((mean - low) / (high - low or 1) * (len(_BARS) - 1))] for mean in means)
    lately = "" if recent is None else f" {score_text(recent)} lately"
    return [f"Training score: {curve}{lately} ({score_text(min(scores))} to {score_text(max(scores))} so far)"]


def _progress(run: RunStatus, with_score: bool = False) -> str:
    parts = [run.state]
    if run.state != "missing" and run.steps:
        parts.append(f"step {run.step:,} of {run.steps:,} ({run.step / run.steps:.0%})")
    if with_score and run.score is not None:
        parts.append(f"recent score {score_text(run.score)}")
    if run.state in ("running", "interrupted") and run.steps_per_second:
        parts.append(f"{duration((run.steps - run.step) / run.steps_per_second)} left")
    return ", ".join(parts) + (f": {run.error}" if run.error else "")
