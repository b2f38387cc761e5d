"""Whether a run has fallen far below its earlier self."""

import math
from statistics import fmean, variance

from rainbow.runs.records import Record
from rainbow.runs.scoring import score_text

_STANDARD_ERRORS = 3  # the peak is the highest of many, so two would often be luck
_LOST_SHARE = 0.3  # of what the run had gained
_SPANS, _LEAST_LINES = 10, 3


def describe_collapse(metrics: list[Record], evaluations: list[Record]) -> str:
    """Empty if it has not. It goes by the training scores where there are too few evaluations."""
    lines = [line for line in metrics if line.get("score") is not None]
    kind, stages = "evaluation", [(each["step"], each["scores"]) for each in evaluations]
    if len(stages) < 2 and len(lines) >= _SPANS * _LEAST_LINES:
        spans = [lines[len(lines) * span // _SPANS : len(lines) * (span + 1) // _SPANS] for span in range(_SPANS)]
        kind, stages = "training score", [(span[-1]["step"], [line["score"] for line in span]) for span in spans]
    if len(stages) < 2:
        return ""
    (step, peak), (_, last) = max(stages, key=lambda stage: fmean(stage[1])), stages[-1]
    if min(len(peak), len(last)) < 2:
        return ""
    floor = min([fmean(scores) for _, scores in stages] + [line["score"] for line in lines[:1]])
    error = math.sqrt(sum(variance(scores) / len(scores) for scores in (peak, last)))
    if fmean(peak) - fmean(last) <= max(_STANDARD_ERRORS * error, _LOST_SHARE * (fmean(peak) - floor)):
        return ""
    remedy = " best.safetensors has that policy." if kind == "evaluation" else ""
    return (
        f"The policy has collapsed: its {kind} fell from {score_text(fmean(peak))} at step {step:,} "
        f"to {score_text(fmean(last))}.{remedy}"
    )
