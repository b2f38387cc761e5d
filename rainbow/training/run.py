"""The loop of one run: rounds of training, and the logs, evaluations and checkpoints that fall due between them."""

import hashlib
import platform
import time
from contextlib import ExitStack, closing
from importlib import metadata
from pathlib import Path

import cv2

import rainbow
from rainbow.agent.devices import describe_device, make_learner, torch_set_up
from rainbow.agent.policy import Policy, load_weights
from rainbow.agent.policy_file import PolicyHeader, read_policy_file
from rainbow.archive import Arrays
from rainbow.config import EnvSettings, LearnerSettings
from rainbow.envs.games import rom_path
from rainbow.envs.pool import EnvPool
from rainbow.errors import BadInput, Diverged, Interrupted
from rainbow.seeds import derive_seed
from rainbow.training.checkpoints import Checkpoints
from rainbow.training.evaluation import Evaluator, Protocol
from rainbow.training.footprint import MOST_UNSAVED_STEPS
from rainbow.training.logs import Logs
from rainbow.training.plan import Plan, make_network
from rainbow.training.progress import Progress, summarize
from rainbow.training.signals import StopRequest
from rainbow.training.trainer import Trainer

_RECORDED_PACKAGES = ("torch", "numpy", "numba", "ale-py", "gymnasium")


def starting_weights(plan: Plan) -> Arrays:
    """Those of `init_from`, checked against this run's network."""
    origin, network = Path(plan.config.init_from), make_network(plan.config, plan.source)
    header, weights = read_policy_file(origin)
    if (actions := len(header.action_names)) != network.action_count:
        raise BadInput(f"{origin} has {actions} actions, and {plan.config.task} has {network.action_count}")
    load_weights(network, weights, origin)
    return weights


def open_trainer(plan: Plan, resources: ExitStack) -> Trainer:
    """A trainer at step 0. Its workers, threads and process-wide settings last as long as `resources`."""
    config = plan.config
    resources.enter_context(torch_set_up(plan.device, plan.threads, config.deterministic, config.tf32))
    resources.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)  # a frame is too small to share out
    envs = resources.enter_context(closing(EnvPool(plan.source, config.num_envs, config.history, plan.workers)))
    settings, seed = config.part(LearnerSettings), derive_seed(config.seed, "noise")
    learner = make_learner(
        make_network(config, plan.source), settings, plan.device, seed, config.num_envs, config.fast_path
    )
    resources.callback(learner.close)
    return Trainer(config, plan.source.spaces, envs, learner, plan.footprint.storage)


class Run:
    def __init__(self, plan: Plan, progress: Progress, stop: StopRequest, resources: ExitStack):
        self._plan, self._config, self._folder = plan, plan.config, plan.folder
        self._progress, self._stop = progress, stop
        self._trainer = open_trainer(plan, resources)
        self._evaluator = resources.enter_context(closing(Evaluator(plan.source, progress.say, plan.eval_workers)))
        self.checkpoints = Checkpoints(self._folder.resume)

        recorded_step = (self._folder.read_record() or {}).get("step", 0)
        state = self.checkpoints.load(self._trainer.memory, recorded_step, progress.say) or {}
        if state:
            progress.say(f"Continuing from step {state['step']:,}.")
            self._trainer.load_state_dict(state, progress.say)
        elif self._config.init_from:
            learner, weights = self._trainer.learner, starting_weights(plan)
            learner.load_state_dict(learner.state_dict() | {"online": weights, "target": weights})
        self._logged_step: int = state.get("logged_step", 0)
        self._evaluated_step: int = state.get("evaluated_step", 0)
        self._best_mean: float | None = state.get("best_mean")
        self._log_lengths: dict[str, int] = state.get("log_lengths", {})
        self._has_replay: bool = state.get("has_replay", True)

    def finish(self) -> None:
        """Train to the end. Raises `Interrupted`, once the run is saved, if a signal comes first."""
        config, trainer = self._config, self._trainer
        self._record_start()
        self._logs = Logs(self._folder, self._log_lengths, self._progress.say)
        self._saved_at = time.monotonic()
        self._progress.start(trainer.step, config.steps)
        while True:
            if self._is_due(self._logged_step, config.log_every):
                self._logs.write_metrics(trainer.take_metrics())
                self._logged_step = trainer.step
            if config.eval_episodes and self._is_due(self._evaluated_step, config.eval_every):
                self._evaluate()
            if trainer.step == config.steps:
                break
            self._save_if_due()
            scores = trainer.play_round()
            self._has_replay = True
            self._progress.advance(trainer.step, scores)
        self._save(with_replay=config.keep_replay and self._has_replay)
        self._folder.update_record(status="done")

    def _is_due(self, done_at_step: int, every: int) -> bool:
        """Whether the step count has crossed a multiple of `every`, or reached the end, since `done_at_step`."""
        step = self._trainer.step
        crossed = every > 0 and step >= (done_at_step // every + 1) * every
        return crossed or done_at_step < step == self._config.steps

    def _evaluate(self) -> None:
        config, step, policy = self._config, self._trainer.step, self._policy()
        final_episodes = config.final_eval_episodes if step == config.steps else 0
        frame_budget = 0 if final_episodes else config.eval_frames
        episodes = 0 if frame_budget else final_episodes or config.eval_episodes
        seed = derive_seed(config.seed, "evaluation", step) % 2**31
        protocol = Protocol(episodes, frame_budget, config.eval_epsilon, config.eval_noise, seed)
        policy._save(self._folder.policy)
        # A checkpoint taken meanwhile has this evaluation still due, so it is played again from its start.
        evaluation = self._evaluator.evaluate(policy, protocol, lambda _: self._save_if_due())
        if self._best_mean is None or evaluation["mean"] > self._best_mean:
            policy._save(self._folder.best)
            self._best_mean = evaluation["mean"]
        self._logs.write_evaluation({"step": step, "frames": step * config.frames_per_step} | evaluation)
        self._evaluated_step = step
        self._progress.say(f"Evaluation at step {step:,}: {summarize(evaluation)}")

    def _save_if_due(self) -> None:
        step, stop = self._trainer.step, self._stop
        unsaved_steps = step - (self.checkpoints.step or 0)
        stopping = bool(stop.signal_number)  # read once: a signal may come at any moment
        overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_every
        if unsaved_steps and (stopping or overdue or unsaved_steps >= MOST_UNSAVED_STEPS):
            self._save(with_replay=True)
        if stopping:
            raise Interrupted(
                f"stopped by {stop.signal_name} and saved at step {step:,} of {self._config.steps:,}; "
                "run the same command to continue",
                stop.signal_number,
            )

    def _save(self, with_replay: bool) -> None:
        trainer, policy = self._trainer, self._policy()
        state = trainer.state_dict() | {
            "logged_step": self._logged_step,
            "evaluated_step": self._evaluated_step,
            "best_mean": self._best_mean,
            "log_lengths": self._logs.sync(),
        }
        self.checkpoints.save(state, trainer.memory if with_replay else None)
        policy._save(self._folder.policy)
        self._folder.update_record(step=trainer.step, has_replay=with_replay)
        self._saved_at = time.monotonic()

    def _policy(self) -> Policy:
        config, spaces, learner = self._config, self._plan.source.spaces, self._trainer.learner
        if not learner.is_finite():
            raise Diverged(f"training diverged at step {self._trainer.step:,}: the weights are not finite")
        header = PolicyHeader(
            config.part(EnvSettings), learner.online.settings, spaces.frame_shape, tuple(spaces.action_names),
            self._trainer.step, config.eval_epsilon, config.eval_noise,
        )  # fmt: skip
        return Policy(learner.online, header)

    def _record_start(self) -> None:
        config, plan = self._config, self._plan
        versions = {"rainbow": rainbow.__version__, "python": platform.python_version()}
        self._folder.update_record(
            status="running",
            error=None,
            step=self._trainer.step,
            device=describe_device(plan.device),
            threads=plan.threads,
            learner=self._trainer.learner.name,
            replay_storage=plan.footprint.storage,
            versions=versions | {name: metadata.version(name) for name in _RECORDED_PACKAGES},
            rom_sha256=hashlib.sha256(rom_path(config.game).read_bytes()).hexdigest() if config.game else None,
        )
        self._folder.write_config(config)
