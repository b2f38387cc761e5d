"""A copy of a run's settings, metrics and evaluations in Weights & Biases or MLflow."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from filelock import FileLock

from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.runs.naming import run_name
from rainbow.settings.config import Config
from rainbow.settings.keywords import HIDDEN, with_texts_hidden
from rainbow.settings.variants import variant_name

_PROJECT = "rainbow"
_PAUSE_SECONDS = 600  # after a failure, as each call to a server that is down may take minutes to give up


def check_installed(config: Config) -> None:
    if config.track != "none" and find_spec(config.track) is None:
        raise BadInput(f'--track {config.track} needs its extra: install it with pip install ".[{config.track}]"')


class Tracker:
    """Whatever goes wrong in the service is a warning. The run folder has every line in any case."""

    def __init__(self, config: Config, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self._config, self._folder, self._warn = config, folder, warn
        self._service: _Wandb | _Mlflow | None = None
        self._failed_at: float | None = None

    def start(self) -> None:
        self._attempt(lambda service: None)

    def log(self, step: int, scalars: dict[str, float]) -> None:
        self._attempt(lambda service: service.log(step, scalars))

    def finish(self, status: str) -> None:
        """`status` is as in run.json."""
        if self._service:
            self._failed_at = None
            self._attempt(lambda service: service.finish(status))

    def _attempt(self, work: Callable[["_Wandb | _Mlflow"], None]) -> None:
        is_paused = self._failed_at is not None and time.monotonic() - self._failed_at < _PAUSE_SECONDS
        if self._config.track == "none" or is_paused:
            return
        try:
            self._service = self._service or self._open()
            work(self._service)
        except Exception as error:
            self._failed_at = time.monotonic()
            cause = str(error).strip().partition("\n")[0]
            self._warn(
                f"{self._config.track} failed ({type(error).__name__}: {cause}); "
                f"the run does not depend on it, and the logs in {self._folder.path} are whole"
            )

    def _open(self) -> "_Wandb | _Mlflow":
        """The tracked run whose id is in run.json, or else a new one."""
        config, folder = _without_private_text(self._config), self._folder
        ids = (folder.read_record() or {}).get("tracker_ids", {})
        settings = asdict(config) | {"variant": variant_name(config)}
        kind = _Wandb if config.track == "wandb" else _Mlflow
        service = kind(ids.get(config.track), run_name(config).as_posix(), settings, folder)
        folder.update_record(tracker_ids=ids | {config.track: service.id})
        return service


def _without_private_text(config: Config) -> Config:
    """Without the texts of `env_kwargs`, or any setting that may hold a path of this machine."""
    settings = with_texts_hidden(asdict(config))
    texts = {name: value for name, value in settings.items() if isinstance(value, str) and "env" not in name}
    paths = [name for name, text in texts.items() if {"/", "\\"} & set(text) or (text and name == "init_from")]
    settings.update(dict.fromkeys(paths, HIDDEN))
    return Config(**settings)


class _Wandb:
    def __init__(self, id: str | None, name: str, settings: dict[str, Any], folder: RunFolder) -> None:
        import wandb

        self.id = id or secrets.token_hex(8)
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            id=self.id,
            resume="allow",
            name=name,
            config=settings,
            allow_val_change=True,
            dir=folder.path,
            reinit="create_new",  # the caller may have a run of its own open
            # Or it would send the command line, the working folder and the script.
            settings=wandb.Settings(
                console="off", x_disable_meta=True, disable_git=True, disable_code=True, disable_job_creation=True
            ),
        )
        # W&B drops what comes for a step of its own that is past, as an evaluation beside training would.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, scalars: dict[str, float]) -> None:
        self._run.log({"step": step} | scalars)

    def finish(self, status: str) -> None:
        self._run.finish(exit_code=int(status == "failed"))


class _Mlflow:
    def __init__(self, id: str | None, name: str, settings: dict[str, Any], folder: RunFolder) -> None:
        from mlflow import MlflowClient, get_tracking_uri
        from mlflow.entities import Param, RunTag

        with _one_at_a_time(get_tracking_uri()):
            self._client = client = MlflowClient()
            self.id: str = id or client.create_run(self._experiment_id(), run_name=name).info.run_id
        client.update_run(self.id, status="RUNNING")
        # A parameter can be set only once, so a setting that has changed since becomes a tag.
        logged = client.get_run(self.id).data.params
        texts = {key: str(value) for key, value in settings.items()}
        params = [Param(key, text) for key, text in texts.items() if key not in logged]
        tags = [RunTag(key, text) for key, text in texts.items() if logged.get(key, text) != text]
        client.log_batch(self.id, params=params, tags=tags)

    def log(self, step: int, scalars: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        self._client.log_batch(self.id, metrics=[Metric(key, value, now_ms, step) for key, value in scalars.items()])

    def finish(self, status: str) -> None:
        self._client.set_terminated(self.id, {"done": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}[status])

    def _experiment_id(self) -> str:
        from mlflow.exceptions import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        try:
            return self._client.create_experiment(name)
        except MlflowException:  # it exists; asking first would race with a sweep's other jobs
            if experiment := self._client.get_experiment_by_name(name):
                return experiment.experiment_id
            raise


def _one_at_a_time(uri: str) -> AbstractContextManager:
    """A sweep's jobs start together, and would trip over each other making the tables of a new SQLite store."""
    if not uri.startswith("sqlite:///"):
        return nullcontext()
    return FileLock(uri.removeprefix("sqlite:///") + ".lock", timeout=_PAUSE_SECONDS)
