"""Atari games by name."""

import re
from functools import cache
from pathlib import Path

from ale_py import ALEInterface, LoggerMode, roms

from rainbow.errors import BadInput, suggestion

_ALIASES = {
    "montezumasrevenge": "montezuma_revenge",
    "upanddown": "up_n_down",
    "robottank": "robotank",
    "jamesbond007": "jamesbond",
}
_GYMNASIUM_ID = re.compile(r"(?:ALE/)?(.+?)(?:NoFrameskip|Deterministic)?(?:-v([045]))?", re.IGNORECASE)

ALEInterface.setLoggerMode(LoggerMode.Error)


def rom_name(spelling: str) -> str | None:
    """The ROM that `Ms. Pac-Man`, `MsPacman`, `ALE/MsPacman-v5` and the like stand for, if any."""
    match = _GYMNASIUM_ID.fullmatch(spelling.strip())
    return _roms_by_letters().get(_letters(match[1])) if match else None


def find_game(spelling: str) -> str:
    """The name of a ROM that can be played."""
    game = rom_name(spelling)
    if game is None:
        raise BadInput(f"unknown game {spelling!r}{suggestion(spelling.lower(), roms.get_all_rom_ids())}")
    # Loading such a ROM would end the process.
    if ALEInterface.isSupportedROM(rom_path(game)) is None:
        raise BadInput(f"{game} cannot be played: the emulator has no single-player support for that ROM")
    return game


def implied_sticky_actions(spelling: str) -> float:
    """Gymnasium's -v5 and -v0 ids stand for sticky actions."""
    match = _GYMNASIUM_ID.fullmatch(spelling.strip())
    return 0.25 if match and match[2] in ("0", "5") else 0.0


@cache
def rom_path(game: str) -> Path:
    return Path(str(roms.get_rom_path(game)))


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


@cache
def _roms_by_letters() -> dict[str, str]:
    return {_letters(game): game for game in roms.get_all_rom_ids()} | _ALIASES
