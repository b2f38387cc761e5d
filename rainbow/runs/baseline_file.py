"""A run's baselines.json: what random play and a held action score, under each protocol of its scores."""

from rainbow.errors import DamagedFile
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import NUMBER, Record, has_keys, read_json, write_json
from rainbow.runs.scoring import score_text

_OF_THE_POLICY = ("episodes", "frame_budget", "seed", "noise")
_KEYS = {"rules": dict, "episodes": int, "random": NUMBER, "held": NUMBER | None, "held_action": str | None}


def rules_of(protocol: Record) -> Record:
    """The part of an evaluation's protocol that decides what the baselines score."""
    return {name: value for name, value in protocol.items() if name not in _OF_THE_POLICY}


def stored_baselines(folder: RunFolder, protocol: Record) -> Record | None:
    for entry in _entries(folder):
        if folder.upgraded(entry["rules"]) == rules_of(protocol):
            return {name: entry.get(name) for name in _KEYS if name != "rules"}
    return None


def store_baselines(folder: RunFolder, protocol: Record, baselines: Record) -> None:
    if stored_baselines(folder, protocol) is None:
        entries = [*_entries(folder), {"rules": rules_of(protocol)} | baselines]
        write_json(folder.baselines, "baselines", {"entries": entries})


def beats(score: float, baselines: Record) -> bool:
    return score > baselines["random"] and (baselines["held"] is None or score > baselines["held"])


def describe_baselines(baselines: Record) -> str:
    held = "" if baselines["held"] is None else f", holding {baselines['held_action']} {score_text(baselines['held'])}"
    return f"random play {score_text(baselines['random'])}{held}"


def _entries(folder: RunFolder) -> list[Record]:
    if not folder.baselines.exists():
        return []
    entries = read_json(folder.baselines, "baselines", {"entries": list})["entries"]
    if not all(has_keys(entry, _KEYS) for entry in entries):
        raise DamagedFile(f"{folder.baselines} is damaged; remove it, and measure the baselines again")
    return entries
