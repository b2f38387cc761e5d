"""Giving runs the baselines that they lack. Each game and protocol is measured once, on all cores."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from rainbow.envs.source import EnvSource
from rainbow.evaluation.baselines import baseline_episodes, measure_baselines
from rainbow.runs.baseline_file import rules_of, store_baselines, stored_baselines
from rainbow.runs.code_checks import check_environment
from rainbow.runs.folder import RunFolder
from rainbow.runs.machine import available_cores
from rainbow.runs.records import Record
from rainbow.runs.scoring import OTHER_TEXTS, counts_wrappers_rewards
from rainbow.settings.config import RULES, EnvSettings
from rainbow.settings.keywords import has_hidden_texts, hidden


def add_baselines(
    runs: Iterable[tuple[RunFolder, Record]], say: Callable[[str], None], check: Callable[[], None] = lambda: None
) -> None:
    """`runs` has each run's folder and the protocol of its score. This imports any code that their settings name."""
    known: dict[tuple[str, str], Record] = {}
    lacking = []
    for folder, protocol in runs:
        trained = folder.read_config().only(EnvSettings)
        key = trained.task, json.dumps([rules_of(protocol), trained.env_kwargs], sort_keys=True)
        if stored := stored_baselines(folder, protocol):
            known.setdefault(key, stored)
        else:
            lacking.append((key, folder, protocol, trained))
    for key, folder, protocol, trained in lacking:
        settings = replace(trained, **{name: protocol[name] for name in RULES if name in protocol})
        if settings.env_kwargs == hidden(trained.env_kwargs) and OTHER_TEXTS not in protocol:
            settings = replace(settings, env_kwargs=trained.env_kwargs)
        if counts_wrappers_rewards(protocol) or (key not in known and has_hidden_texts(settings.env_kwargs)):
            say(
                f"The protocol of {folder.path} cannot be played from here; rainbow evaluate --save measures baselines."
            )
            continue
        if key not in known:
            source = EnvSource(settings)
            check_environment(folder, source, "its baselines need the one that it was trained on")
            say(f"Measuring random play and the held actions on {trained.task}.")
            episodes = baseline_episodes(protocol.get("episodes", 0), source)
            known[key] = measure_baselines(
                source, protocol["epsilon"], episodes, check=check, processes=available_cores()
            )
        store_baselines(folder, protocol, known[key])
