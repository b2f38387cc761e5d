"""Made-up run folders and score files: only the small files that `status` and `compare` read."""

import json
from dataclasses import replace

from rainbow.runs.folder import RunFolder
from rainbow.runs.naming import run_name
from rainbow.settings.resolve import to_config
from rainbow.study.sweeps.grid import VARIANTS

LINE = {"steps_per_second": 100, "reward_share": 0.1, "loss": 1, "end_atom_mass": 0.04, "priority_ess": 0.7}
LINE |= {"truncated_share": 0, "action_share/NOOP": 0.5, "action_share/FIRE": 0.5}


def write_run(root, variant="full", score=0.0, status="done", step=None, line=None, error=None, **settings):
    """The evaluation half-way scores 1,000 more than the final one."""
    config = to_config({"game": "pong", "preset": "data-efficient"}, VARIANTS.get(variant, {}), settings)
    config = replace(config, label=variant)
    step, folder = step or config.steps, RunFolder(root / run_name(config))
    folder.path.mkdir(parents=True)
    folder.write_config(config)
    folder.update_record(status=status, step=step, error=error)
    protocol = {"epsilon": config.eval_epsilon, "noise": config.eval_noise}
    protocol |= config.rules | ({"bare_rewards": True} if config.wrappers else {})
    evaluations = [
        {"step": at, "scores": [mean], "mean": mean, "std": None, "human_normalized": None, "truncated": 0}
        for at, mean in ((step // 2, score + 1000), (step, score))
    ]
    folder.evaluations.write_text("".join(json.dumps(each | {"protocol": protocol}) + "\n" for each in evaluations))
    folder.metrics.write_text("".join(json.dumps(LINE | (line or {}) | {"step": at}) + "\n" for at in (1, step)))
    return folder.path


def write_scores(path, **variants):
    """Each variant maps a game to its scores."""
    rows = [
        f"{variant},{game},{seed},{score}"
        for variant, games in variants.items()
        for game, scores in games.items()
        for seed, score in enumerate(scores, 1)
    ]
    path.write_text("\n".join(["variant,game,seed,score", *rows, ""]))
    return path
