"""The loop of one run: rounds of training, and the logs, evaluations and checkpoints that fall due between them."""

import platform
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib import metadata

import torch

import rainbow
from rainbow.agent.loops import Loops
from rainbow.agent.policy import Policy, probe
from rainbow.agent.policy_file import PolicyFile, PolicyHeader, write_policy_file
from rainbow.backends.devices import describe_device
from rainbow.data.loading import load_transitions
from rainbow.digests import digest
from rainbow.errors import BadInput, Diverged, EnvFault, EnvRaised, Interrupted, RunFailure
from rainbow.evaluation.snapshots import to_snapshot
from rainbow.interop.trackers import Tracker
from rainbow.runs.checkpoints import Checkpoints
from rainbow.runs.logs import Logs, evaluation_scalars, metric_scalars
from rainbow.runs.progress import Progress, pinned_values, summarize
from rainbow.runs.records import Record
from rainbow.runs.signals import StopRequest
from rainbow.settings.config import EnvSettings
from rainbow.settings.games import rom_path
from rainbow.training.agreement import agreement
from rainbow.training.backlog import Backlog
from rainbow.training.build import build_trainer, starting_weights
from rainbow.training.delivery import deliver
from rainbow.training.events import Callbacks, Event
from rainbow.training.loop_finding import find_loops
from rainbow.training.planning.footprint import MOST_UNSAVED_STEPS
from rainbow.training.planning.plan import Plan

_RECORDED_PACKAGES = ("numpy", "numba", "ale-py", "gymnasium")
_SECONDS_BETWEEN_POLICIES = 15  # for `rainbow play`; longer if writing them would take over 1% of the time


class _StoppedByCallback(Exception):
    """Leaves the loop, and any evaluation under way, once the run is saved."""


class Run:
    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        stop: StopRequest,
        callbacks: Callbacks,
        tracker: Tracker,
        resources: ExitStack,
        simulator_steps: Callable[[], int],
    ):
        self._plan, self._config, self._folder = plan, plan.config, plan.folder
        self._progress, self._stop, self._simulator_steps = progress, stop, simulator_steps
        self._callbacks, self._tracker = callbacks, tracker
        self._trainer = build_trainer(plan.config, plan.source, plan.parts, plan.hardware, resources)
        self._backlog = Backlog(plan, progress.say, resources)
        self.checkpoints = Checkpoints(self._folder.resume, bool(plan.config.wrappers))

        recorded_step = (self._folder.read_record() or {}).get("step", 0)
        state = self.checkpoints.load(self._trainer.replay, recorded_step, progress.say) or {}
        if state.get("step", 0) > self._config.steps:
            raise BadInput(f"{self._folder.path} is already at step {state['step']:,}; give at least that as --steps")
        if state:
            progress.say(f"Continuing from step {state['step']:,}.")
            self._trainer.load_state_dict(state, progress.say)
        elif self._config.init_from:
            backend = self._trainer.engine.backend
            weights = starting_weights(plan.config, plan.source.spaces, plan.parts)
            backend.load_state_dict(backend.learner.state_dict() | {"online": weights, "target": weights})
        self._logged_step: int = state.get("logged_step", 0)
        self._evaluated_step: int = state.get("evaluated_step", 0)  # or put in the backlog
        for each in state.get("backlog", []) if self._config.eval_episodes else []:
            header = replace(self._header(each["step"]), loops=_as_loops(each["loops"]), probe=each.get("probe"))
            self._backlog.snapshots.append(PolicyFile(header, each["weights"]))
        self._loops = _as_loops(state.get("loops"))  # for as long as the replay is empty
        self._has_unsaved_evaluation = False
        self._not_to_warn_of: set[str] = set()
        self._best_mean: float | None = state.get("best_mean")
        self._log_lengths: dict[str, int] = state.get("log_lengths", {})
        self._has_replay: bool = state.get("has_replay", True)

    @property
    def step(self) -> int:
        return self._trainer.step

    def train(self, origin: Record) -> str:
        """Returns the status: "done", or "interrupted" by a callback. A signal raises `Interrupted`. All save first.

        `origin` is for run.json: what a later command is checked against.
        """
        stored = self._folder.read_config() if self._folder.config.exists() else self._config
        if self.step == stored.steps < self._config.steps:  # the finished policy stays playable
            self._keep_snapshot()
        self._record_start(origin)
        self._folder.delivered.unlink(missing_ok=True)
        self._logs = Logs(self._folder, self._log_lengths, self._progress.say)
        if self._config.snapshots or stored.snapshots:
            self._folder.drop_snapshots_after(self.step)
        self._tracker.start()
        self._saved_at = time.monotonic()
        self._policy_due_at = self._saved_at + _SECONDS_BETWEEN_POLICIES
        self._progress.start(self.step, self._config.steps)
        try:
            self._play_to_the_end()
            self._deliver()
            self._measure_agreement()
            self._save(with_replay=self._config.keep_replay and self._has_replay)
        except _StoppedByCallback:
            self._folder.update_record(status="interrupted")
            return "interrupted"
        except (EnvFault, EnvRaised):
            self._save(with_replay=True)
            raise
        self._folder.update_record(status="done")
        self._announce_checkpoint()
        return "done"

    def _play_to_the_end(self) -> None:
        config = self._config
        # The last start may have had more processes.
        self._backlog.shorten_to(self._plan.evaluation.most_snapshots, self._housekeep)
        self._refill()
        while True:
            if self._is_due(self._logged_step, config.log_every):
                self._log_metrics()
            if config.eval_episodes and self._is_due(self._evaluated_step, config.eval_every):
                self._evaluate()
            if self.step == config.steps:
                self._backlog.shorten_to(0, self._housekeep)
                return
            self._housekeep()
            parts_done = self._parts_done()
            scores = self._trainer.play_round()
            if self._parts_done() > parts_done:  # before any checkpoint can pass this step
                self._keep_snapshot()
            if time.monotonic() >= self._policy_due_at:
                self._write_policy(self._policy())
            self._progress.advance(self.step, scores)

    def _deliver(self) -> None:
        """A study keeps its final policies, as the choice would favour the less steady of two methods."""
        if self._config.preset != "auto" or not self._config.eval_episodes or self._stop.is_for_a_job:
            return
        evaluation = deliver(
            self._config,
            self._folder,
            to_snapshot(self._policy()),
            lambda snapshot, protocol: self._backlog.play_in_line(snapshot, self._housekeep, protocol),
        )
        self._folder.update_record(delivered=evaluation)

    def _measure_agreement(self) -> None:
        if self._config.is_a_log:
            held_out = load_transitions(self._config, self._plan.source).split()[1]
            self._folder.update_record(agreement=agreement(self._policy(), held_out))

    def _refill(self) -> None:
        if self._trainer.refill_rounds:
            refilled_at = (self._folder.read_record() or {}).get("refilled_at") or []
            self._folder.update_record(refilled_at=sorted({*refilled_at, self.step}))
        while self._trainer.refill_rounds:
            self._has_replay = True
            self._trainer.play_refill_round()
            self._housekeep()

    def _keep_snapshot(self) -> None:
        self._folder.snapshots.mkdir(exist_ok=True)
        self._policy().save(self._folder.snapshot(self.step))

    def _parts_done(self) -> int:
        return self.step * self._config.snapshots // self._config.steps

    def _is_due(self, done_at_step: int, every: int) -> bool:
        """Whether the step count has crossed a multiple of `every`, or reached the end, since `done_at_step`."""
        step = self.step
        crossed = every > 0 and step >= (done_at_step // every + 1) * every
        return crossed or done_at_step < step == self._config.steps

    def _log_metrics(self) -> None:
        line = self._trainer.take_metrics()
        self._logs.write_metrics(line)
        self._logged_step = self.step
        self._tracker.log(self.step, metric_scalars(line))
        findings = {
            "end atoms": pinned_values(
                self._config, line.get("end_atom_mass", 0), self._trainer.engine.feed.reward_range
            )
        }
        for name in self._config.info_names if "score" in line else []:  # some come only as an episode ends
            if f"info/{name}" not in line:
                findings[f"info/{name}"] = f"the environment's info has held no number named {name!r} (--log-info)"
            else:
                self._not_to_warn_of.add(f"info/{name}")
        for topic, finding in findings.items():
            if finding and topic not in self._not_to_warn_of:
                self._progress.warn(finding)
                self._not_to_warn_of.add(topic)
        self._callbacks.send(Event("metrics", self.step, line))

    def _evaluate(self) -> None:
        """A checkpoint taken before `_evaluated_step` moves has this evaluation still due."""
        backlog, snapshot = self._backlog, to_snapshot(policy := self._policy())
        self._write_policy(policy)
        if self._plan.evaluation.processes and self.step < self._config.steps:
            backlog.shorten_to(self._plan.evaluation.most_snapshots - 1, self._housekeep)
            backlog.snapshots.append(snapshot)
        else:  # the last one too, as it can have training's cores for its emulators
            if self.step == self._config.steps:  # an environment may allow only one copy
                self._trainer.close_envs()
            evaluation = backlog.play_in_line(snapshot, self._housekeep)
            backlog.shorten_to(0, self._housekeep)
            self._log_evaluation(snapshot, evaluation)
        self._evaluated_step = self.step

    def _log_evaluation(self, snapshot: PolicyFile, evaluation: Record) -> None:
        step = snapshot.header.step
        if self._best_mean is None or evaluation["mean"] >= self._best_mean:
            write_policy_file(self._folder.best, replace(snapshot.header, score=evaluation["mean"]), snapshot.weights)
            self._best_mean = evaluation["mean"]
        line = {"step": step, "frames": step * self._config.frames_per_step} | evaluation
        self._logs.write_evaluation(line)
        self._has_unsaved_evaluation = True
        self._progress.say(f"Evaluation at step {step:,}: {summarize(evaluation)}")
        self._tracker.log(step, evaluation_scalars(line))
        self._callbacks.send(Event("evaluation", step, line))

    def _housekeep(self) -> None:
        """Between rounds, and while training waits. A stop comes first, so that no event follows the one it answers."""
        while True:
            self._save_or_stop_if_due()
            try:
                ended = self._backlog.take()
            except EnvFault:
                raise
            except RunFailure as error:
                self._save(with_replay=True)
                self._announce_checkpoint()
                raise RunFailure(f"{error} (--eval-processes 0 evaluates in line)") from None
            if not ended:
                return
            self._log_evaluation(*ended)

    def _save_or_stop_if_due(self) -> None:
        stop = self._stop
        signalled = bool(stop.signal_number)  # read once: a signal may come at any moment
        unsaved_steps = self.step - (self.checkpoints.step or 0)
        overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_every
        is_due = unsaved_steps and (signalled or overdue or unsaved_steps >= MOST_UNSAVED_STEPS)
        # A callback's stop is saved even with no new step, or the event that it answered would come again.
        if is_due or (signalled and self._has_unsaved_evaluation) or self._callback_wants_stop():
            self._save(with_replay=True)
            self._announce_checkpoint()
        if signalled:
            raise Interrupted(
                f"stopped by {stop.signal_name} and saved at step {self.step:,} of {self._config.steps:,}; "
                "run the same command to continue",
                stop.signal_number,
            )
        if self._callback_wants_stop():
            raise _StoppedByCallback

    def _callback_wants_stop(self) -> bool:
        """At the last step False has nothing left to stop, so the run still gets its final evaluation."""
        callbacks = self._callbacks
        return callbacks.error is not None or (callbacks.returned_false and self.step < self._config.steps)

    def _announce_checkpoint(self) -> None:
        values = {"run_dir": self._folder.path, "policy": self._folder.policy}
        self._callbacks.send(Event("checkpoint", self.step, values))

    def _save(self, with_replay: bool) -> None:
        trainer, policy = self._trainer, self._policy()
        state = trainer.state_dict() | {
            "logged_step": self._logged_step,
            "evaluated_step": self._evaluated_step,
            "backlog": [
                {"step": header.step, "loops": header.loops, "probe": header.probe, "weights": weights}
                for header, weights in self._backlog.snapshots
            ],
            "loops": policy.header.loops,
            "best_mean": self._best_mean,
            "log_lengths": self._logs.sync(),
        }
        self.checkpoints.save(state, trainer.replay if with_replay else None)
        self._write_policy(policy)
        played = {"simulator_steps": self._simulator_steps()} if self._config.env else {}
        self._folder.update_record(step=self.step, has_replay=with_replay, reward_range=state["reward_range"], **played)
        self._has_unsaved_evaluation = False
        self._saved_at = time.monotonic()

    def _write_policy(self, policy: Policy) -> None:
        started = time.monotonic()
        for evaluation in self._folder.read_evaluations(only_the_last=True):
            if evaluation["step"] == self.step:
                policy.header = replace(policy.header, score=evaluation["mean"])
        try:
            policy.save(self._folder.policy)
        except PermissionError:  # on Windows a reader may keep it open, and a later policy will follow
            if self.step == self._config.steps:
                raise
        self._policy_due_at = started + max(_SECONDS_BETWEEN_POLICIES, 100 * (time.monotonic() - started))

    def _policy(self) -> Policy:
        learner = self._trainer.learner
        if not learner.is_finite():
            raise Diverged(f"training diverged at step {self.step:,}: the weights are not finite")
        network, replay, loops = learner.copy_network(), self._trainer.replay, self._loops
        if self._config.env and len(replay):
            loops = find_loops(replay, network, self._config.discount, self._trainer.engine.feed.units.reward_offset)
        return Policy(network, replace(self._header(self.step), loops=loops, probe=probe(network, self._plan.parts)))

    def _header(self, step: int) -> PolicyHeader:
        config, spaces, network = self._config, self._plan.source.spaces, self._trainer.learner.online
        return PolicyHeader(
            config.only(EnvSettings), network.settings, spaces.layout, tuple(spaces.action_names),
            step, config.eval_epsilon, config.eval_noise, config.preset, spaces=spaces.stored,
        )  # fmt: skip

    def _record_start(self, origin: Record) -> None:
        config, hardware = self._config, self._plan.hardware
        versions = {"rainbow": rainbow.__version__, "python": platform.python_version(), "torch": torch.__version__}
        self._folder.update_record(
            status="running",
            error=None,
            delivered=None,
            step=self.step,
            device=describe_device(hardware.device),
            threads=hardware.threads,
            learner=self._trainer.engine.backend.name,
            precision=config.precision,
            compiled=self._trainer.learner.is_compiled,
            replay_storage=hardware.storage,
            versions=versions | {name: metadata.version(name) for name in _RECORDED_PACKAGES},
            rom_sha256=digest(rom_path(config.game).read_bytes()) if config.game else None,
            **origin,
        )
        self._folder.write_config(self._plan.requested)


def _as_loops(stored: list | None) -> Loops | None:
    return Loops(*stored) if stored else None
