"""Draw the first frames of `paper` runs beside Dopamine's Rainbow and the baselines, and write the figures as JSON.

python scripts/early_curves.py results/paper-early --baselines results/baselines.json
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rainbow.runs.finding import find_runs
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines

# The baselines of Dopamine (Castro et al. 2018), TensorFlow Rainbow. For each of the first three million frames: the
# mean training score of 5 seeds, the lowest seed's and the highest's.
DOPAMINE = {
    "pong": [(-20.4, -20.5, -20.3), (-20.6, -20.7, -20.3), (-18.7, -19.8, -17.7)],
    "space_invaders": [(181.7, 173.1, 191.0), (234.2, 223.0, 242.1), (327.7, 305.6, 353.7)],
}


def training_scores(metrics, span_frames):
    """The mean score of the games that ended in each span of frames. The last span may be short."""
    games = np.diff([line["games"] for line in metrics], prepend=0)
    totals = games * [line.get("score", 0) for line in metrics]
    spans = [(line["frames"] - 1) // span_frames for line in metrics]
    with np.errstate(invalid="ignore"):  # no game may have ended in a span
        return np.bincount(spans, totals) / np.bincount(spans, games)


def draw(axes, game, metrics, evaluations, baselines):
    scores = training_scores(metrics, 100_000)
    axes.plot((np.arange(len(scores)) + 0.5) / 10, scores, color="C0", alpha=0.5, label="paper: training games")
    frames = [line["frames"] / 1e6 for line in evaluations]
    errors = [line["std"] / len(line["scores"]) ** 0.5 for line in evaluations]
    means = [line["mean"] for line in evaluations]
    axes.errorbar(frames, means, errors, fmt="o-", color="C0", label="paper: evaluation ± standard error")
    means, lowest, highest = np.transpose(DOPAMINE[game])
    edges = np.arange(len(means) + 1)
    axes.stairs(means, edges, baseline=None, color="C1", label="Dopamine's Rainbow: training games, range of 5 seeds")
    axes.stairs(highest, edges, baseline=lowest, color="C1", alpha=0.2, fill=True)
    axes.axhline(baselines["random"], color="grey", linestyle=":", label="random play")
    axes.axhline(baselines["held"], color="grey", linestyle="--", label="best held action")
    axes.set(title=game, xlabel="million frames", ylabel="score")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with one run of each game")
    parser.add_argument("--baselines", type=Path, required=True)
    options = parser.parse_args()
    baselines, runs = json.loads(options.baselines.read_text()), find_runs(options.folder)
    figure, summary = Figure(figsize=(5 * len(runs), 4.5), layout="constrained"), {}
    for run, axes in zip(runs, figure.subplots(1, len(runs), squeeze=False)[0], strict=True):
        game, folder = run.config.game, RunFolder(run.path)
        metrics, evaluations = read_lines(folder.metrics), read_lines(folder.evaluations)
        draw(axes, game, metrics, evaluations, baselines[game])
        summary[game] = {
            "training_score_by_million_frames": training_scores(metrics, 1_000_000).round(1).tolist(),
            "evaluation_by_step": {line["step"]: round(line["mean"], 1) for line in evaluations},
        }
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(runs), frameon=False)
    figure.savefig(options.folder / "curves.png", dpi=110)
    (options.folder / "curves.json").write_text(json.dumps(summary, indent=2) + "\n")


if __name__ == "__main__":
    main()
