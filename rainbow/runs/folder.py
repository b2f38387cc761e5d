"""The files of one run."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from rainbow.agent.policy_file import DELIVERED_NAME, POLICY_NAME, PolicyHeader, read_policy_file
from rainbow.archive import read_archive, write_atomically
from rainbow.errors import BadInput, DamagedFile
from rainbow.runs.locks import exclusive, is_held
from rainbow.runs.records import (
    NUMBER,
    Record,
    is_torn,
    read_json,
    read_last_lines,
    read_lines,
    sample_lines,
    write_json,
)
from rainbow.runs.upgrades import upgraded_fingerprint, upgraded_protocol
from rainbow.settings.config import Config
from rainbow.settings.files import read_config_file
from rainbow.settings.fingerprint import Fingerprint
from rainbow.settings.names import name_key
from rainbow.settings.stored import to_toml

_STATUSES = ("running", "interrupted", "failed", "done")
_RECORD_KEYS = (
    {"status": str, "step": int, "error": str | None}
    | dict.fromkeys(("environment", "parts", "tracker_ids", "delivered"), dict | None)
    | dict.fromkeys(("moved", "refilled_at", "reward_range"), list | None)
)
_METRIC_KEYS = {"step": int, "steps_per_second": NUMBER, "reward_share": NUMBER} | dict.fromkeys(
    ("score", "priority_ess", "end_atom_mass", "truncated_share"), NUMBER | None
)
_EVALUATION_KEYS = {"step": int, "scores": list, "mean": NUMBER, "truncated": int, "protocol": dict} | dict.fromkeys(
    ("std", "human_normalized", "random_score"), NUMBER | None
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.evaluations = path / "evaluations.jsonl"
        self.tensorboard = path / "tensorboard"
        self.policy = path / POLICY_NAME
        self.best = path / "best.safetensors"
        self.delivered = path / DELIVERED_NAME
        self.resume = path / "resume"
        self.snapshots = path / "snapshots"
        self.baselines = path / "baselines.json"
        self.job_log = path / "train.log"
        self._lock = path / ".lock"

    def holds_run(self) -> bool:
        return self.record.exists() or (self.config.exists() and bool(self.checkpoints()))

    def has_begun(self) -> bool:
        """Whether a run here has anything to lose."""
        if (record := self.read_record()) is None:
            return False
        return bool(record["step"] or self.checkpoints() or (self.config.exists() and self.last_metrics(2)))

    def checkpoints(self) -> list[Path]:
        return sorted(self.resume.glob("checkpoint-*"))

    def read_record(self) -> Record | None:
        """run.json, or None where no run has started. If it is lost, this is what the other files show."""
        if not self.holds_run():
            return None
        try:
            return self._stored_record()
        except DamagedFile:
            is_ours = not self.record.exists() or is_torn(self.record)
            if self.config.exists() and (is_ours or self.checkpoints()):
                return self._derived_record()
            if is_ours:
                return None
            raise

    def has_lost_its_record(self) -> bool:
        with suppress(DamagedFile):
            self._stored_record()
            return False
        return self.read_record() is not None

    def stored_fingerprint(self, of: str) -> Fingerprint:
        """What tells the run's "environment", or its "parts", from others of the same name."""
        return upgraded_fingerprint((self.read_record() or {}).get(of) or {})

    def update_record(self, **changes: Any) -> None:
        write_json(self.record, "run", (self.read_record() or {}) | changes)

    def read_config(self) -> Config:
        stored = read_config_file(self.config)
        if stored.get("env") and "head" not in stored:  # format version 1
            stored.pop("noop_max_frames", None)
            stored |= {"observation": "basic"} if self._records_no_reading() else {}
            with suppress(DamagedFile):  # stacked frames were not stacked again, whatever this file said
                stored["history"] = read_policy_file(self.policy).header.network.history
        return Config(**stored)

    def write_config(self, config: Config) -> None:
        write_atomically(self.config, to_toml(config))

    def last_metrics(self, count: int) -> list[Record]:
        return read_last_lines(self.metrics, count, _METRIC_KEYS)

    def sample_metrics(self) -> list[Record]:
        return sample_lines(self.metrics, _METRIC_KEYS)

    def read_metrics(self) -> list[Record]:
        return read_lines(self.metrics, _METRIC_KEYS)

    def evaluation_log(self, name: str | None = None) -> Path:
        """Training's own, or one that `rainbow evaluate --save` wrote."""
        return self.path / "evaluations" / f"{name}.jsonl" if name else self.evaluations

    def read_evaluations(self, name: str | None = None, only_the_last: bool = False) -> list[Record]:
        log = self.evaluation_log(name)
        evaluations = read_last_lines(log, 1, _EVALUATION_KEYS) if only_the_last else read_lines(log, _EVALUATION_KEYS)
        for each in evaluations:
            if not each["scores"] or not set(map(type, each["scores"])) <= {int, float}:
                raise DamagedFile(f"{log} is damaged: step {each['step']} has no list of scores")
        return [each | {"protocol": self.upgraded(each["protocol"], name)} for each in evaluations]

    def upgraded(self, protocol: Record, saved_as: str | None = None) -> Record:
        return upgraded_protocol(protocol, lambda: self.read_config().env_kwargs, saved_as)

    def delivered_evaluation(self) -> Record | None:
        """Of the policy that the finished run stands for."""
        return (self.delivered.exists() and (self.read_record() or {}).get("delivered")) or self.final_evaluation()

    def final_evaluation(self, name: str | None = None) -> Record | None:
        """Of the final network, if the run is done and that was evaluated."""
        record, evaluations = self.read_record(), self.read_evaluations(name, only_the_last=True)
        if record is None or record["status"] != "done" or not evaluations:
            return None
        return evaluations[-1] if evaluations[-1]["step"] == record["step"] else None

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step-{step:012d}.safetensors"

    def snapshot_files(self) -> dict[int, Path]:
        paths = sorted(self.snapshots.glob(f"step-{'[0-9]' * 12}.safetensors"))
        return {int(path.stem.removeprefix("step-")): path for path in paths}

    def drop_snapshots_after(self, step: int) -> None:
        """Like the logs, they are cut back to the checkpoint that a run continues from."""
        for at, path in self.snapshot_files().items():
            if at > step:
                path.unlink()

    def header(self) -> PolicyHeader | None:
        """Of a policy of this run, if one is left."""
        for path in reversed(self.policies()):
            with suppress(DamagedFile):
                return read_policy_file(path).header
        return None

    def policies(self) -> list[Path]:
        return [path for path in (self.best, self.policy) if path.exists()]

    def files_in_the_way(self) -> list[str]:
        ours = (self.config, self.metrics, self.evaluations, self.tensorboard, self.policy, self.best, self.resume)
        return [path.name for path in (*ours, self.delivered) if path.exists()]

    def locked(self) -> AbstractContextManager[None]:
        return exclusive(self._lock, f"{self.path} is in use by another process")

    def is_locked(self) -> bool:
        return is_held(self._lock)

    def _stored_record(self) -> Record:
        if not self.record.exists():
            raise DamagedFile(f"{self.record} is missing")
        record = read_json(self.record, "run", _RECORD_KEYS)
        if record["status"] not in _STATUSES:
            raise DamagedFile(f"{self.record} is damaged: its status is not one of {', '.join(_STATUSES)}")
        return record

    def _derived_record(self) -> Record:
        config, step = self.read_config(), 0
        evaluated = [each["step"] for each in self.read_evaluations()]
        if config.steps in evaluated:  # all that is left of a run whose weights were removed
            step = config.steps
        with suppress(DamagedFile):
            step = read_policy_file(self.policy).header.step
        for path in self.checkpoints():
            with suppress(DamagedFile):
                step = read_archive(path, "checkpoint")[0]["step"]
        is_done = step == config.steps and (step in evaluated or not config.eval_episodes)
        record: Record = {"status": "done" if is_done else "interrupted", "step": step}
        # The identity is lost, but `_records_no_reading` must still see that there was one.
        return record | ({"environment": {}} if config.env and config.observation != "basic" else {})

    def _records_no_reading(self) -> bool:
        """The earliest runs, which read observations the basic way, stored no identity of their environment."""
        with suppress(DamagedFile):
            return self._stored_record().get("environment") is None
        with suppress(DamagedFile):
            return read_policy_file(self.policy).header.env.observation == "basic"
        return False


def evaluation_name(spelling: str) -> str:
    name = name_key(spelling)
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise BadInput(f"an evaluation's name must be up to 60 letters, digits, dots and dashes, not {spelling!r}")
    return name


def first_reached(steps: Iterable[int], wanted: int, num_envs: int) -> int | None:
    """Work falls due at the end of a round, which is up to `num_envs` steps late."""
    return min((step for step in steps if wanted <= step < wanted + num_envs), default=None)
