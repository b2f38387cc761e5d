"""The resume folder: the last two checkpoints, and the chunks of replay frames that they list.

Files are never changed. A checkpoint is written after its chunks, and nothing is removed until it is on disk,
so a kill at any point leaves the earlier one whole.
"""

from collections.abc import Callable
from pathlib import Path

from rainbow.archive import PARTIAL_SUFFIX, State, read_state, write_state
from rainbow.errors import DamagedFile
from rainbow.replay import ReplayMemory, disk
from rainbow.runs.upgrades import upgraded_checkpoint

_DIGITS = 9


class Checkpoints:
    def __init__(self, folder: Path, has_wrappers: bool) -> None:
        self._folder, self._has_wrappers = folder, has_wrappers
        self._kept: dict[Path, list[disk.Chunk]] = {}  # oldest first
        self.step: int | None = None  # of the newest

    def paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"checkpoint-{'[0-9]' * _DIGITS}.safetensors"))

    def save(self, state: State, replay: ReplayMemory | None) -> None:
        """Without `replay`, its frames are dropped, and with them every earlier checkpoint."""
        self._folder.mkdir(exist_ok=True)
        path = self._path(max(map(_number, self.paths()), default=0) + 1)
        previous = dict(list(self._kept.items())[-1:]) if replay is not None else {}
        files_before = set(self._folder.iterdir())
        try:
            chunks = []
            if replay is not None:
                written = next(iter(previous.values()), [])
                chunks = disk.write_chunks(self._folder, replay.frames, replay.held_ids(), written)
            stored = None if replay is None else replay.state_dict()
            write_state(path, "checkpoint", state | {"replay": stored, "chunks": chunks})
        except OSError:
            for added in sorted(set(self._folder.iterdir()) - files_before):  # give a full disk its space back
                added.unlink()
            raise
        self._kept, self.step = previous | {path: chunks}, state["step"]
        self._remove_unlisted()

    def load(self, replay: ReplayMemory, recorded_step: int, say: Callable[[str], None]) -> State | None:
        """The newest whole checkpoint, with its transitions, if it has any, loaded into `replay`. None: start over."""
        paths, problems = self.paths(), []
        for path in reversed(paths):
            try:
                state = self._read(path)
                chunks = [disk.Chunk(*chunk) for chunk in state["chunks"]]
                for chunk in chunks:
                    disk.read_chunk(self._folder, chunk)
            except DamagedFile as error:
                problems.append(str(error))
                continue
            if not problems and state["step"] < recorded_step:
                problems.append(f"the checkpoint at step {recorded_step:,} is missing")
            if problems:
                say(f"{problems[0]}; going back to the checkpoint before it, at step {state['step']:,}")
            self._kept, self.step = {path: chunks}, state["step"]
            state["has_replay"] = state["replay"] is not None
            if state["has_replay"]:
                replay.load_state_dict(state.pop("replay"))
                disk.read_chunks(self._folder, chunks, replay.frames)
            return state
        if paths == [self._path(1)]:
            say(f"{problems[0]}; that was the first checkpoint, so the run starts again from step 0")
            paths[0].unlink()
        elif paths:
            raise DamagedFile(
                f"cannot continue, as no checkpoint is whole: {problems[0]}. Restore that file from a backup, or "
                "start over in another --run-dir; the policy files and logs are untouched"
            )
        return None

    def drop_replay(self) -> None:
        """Of a finished run. Its newest checkpoint is written again without it."""
        for newest in self.paths()[-1:]:
            self.save(self._read(newest), None)

    def _read(self, path: Path) -> State:
        return upgraded_checkpoint(read_state(path, "checkpoint"), self._has_wrappers)

    def _path(self, number: int) -> Path:
        return self._folder / f"checkpoint-{number:0{_DIGITS}d}.safetensors"

    def _remove_unlisted(self) -> None:
        for path in [*self.paths(), *self._folder.glob(f".*{PARTIAL_SUFFIX}*")]:
            if path not in self._kept:
                path.unlink()
        disk.remove_other_chunks(self._folder, [chunk for chunks in self._kept.values() for chunk in chunks])


def _number(path: Path) -> int:
    return int(path.stem.removeprefix("checkpoint-"))
