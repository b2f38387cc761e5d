"""The snapshots whose evaluations are not in the logs yet, and the playing of them, beside training or in line.

An evaluation is a pure function of a snapshot and the settings. So a checkpoint holds only the snapshots, and
whatever was under way is played again on resuming.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from rainbow.agent.policy_file import PolicyFile
from rainbow.backends.devices import torch_set_up
from rainbow.envs.process_pool import ProcessPool
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.processes import evaluating, pack_code
from rainbow.evaluation.protocol import Protocol, evaluation_seed, run_protocol
from rainbow.evaluation.snapshots import to_policy
from rainbow.runs.records import Record
from rainbow.training.planning.plan import Plan

_SECONDS_BETWEEN_LOOKS = 0.05  # a round on a GPU is too short to ask the processes for news in each


class Backlog:
    """`housekeep` is the run's chance to save, to stop and to `take` results. Whatever lasts calls it often.

    It is passed in each call: kept here, it would hold a finished run, with its replay, in a cycle.
    """

    def __init__(self, plan: Plan, say: Callable[[str], None], resources: ExitStack):
        self._config, self._say = plan.config, say
        self._device, self._parts = plan.hardware.device, plan.parts
        self._evaluator = resources.enter_context(closing(Evaluator(plan.eval_source, say, plan.eval_workers)))
        self._processes: ProcessPool | None = None
        if count := plan.evaluation.processes:
            worker = partial(
                evaluating, pack_code(plan.eval_source, self._parts), self._device, plan.config.deterministic
            )
            self._processes = resources.enter_context(closing(ProcessPool("an evaluation process", count, worker)))
        self.snapshots: list[PolicyFile] = []  # oldest first
        self._results: dict[int, Record] = {}  # by step, until they are taken
        self._looked_at = 0.0

    def take(self) -> tuple[PolicyFile, Record] | None:
        """The oldest snapshot and its evaluation, if that has ended. This also keeps the processes at work."""
        if not self.snapshots:
            return None
        if self._processes and time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            self._results |= self._processes.collect()
            unplayed = [snapshot for snapshot in self.snapshots if snapshot.header.step not in self._results]
            self._processes.hand_out({each.header.step: (each, self._protocol(each)) for each in unplayed})
            self._looked_at = time.monotonic()
        result = self._results.pop(self.snapshots[0].header.step, None)
        return (self.snapshots.pop(0), result) if result else None

    def shorten_to(self, length: int, housekeep: Callable[[], None]) -> None:
        if self._processes and len(self.snapshots) > length:
            self._say(f"Waiting for the evaluation at step {self.snapshots[-length - 1].header.step:,}.")
        while len(self.snapshots) > length:
            if self._processes:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            else:  # they came with a checkpoint
                oldest = self.snapshots[0]
                self._results[oldest.header.step] = self.play_in_line(oldest, housekeep)
            housekeep()

    def play_in_line(
        self, snapshot: PolicyFile, housekeep: Callable[[], None], protocol: Protocol | None = None
    ) -> Record:
        config = self._config
        # One thread, as in the processes: a sum that is shared out is rounded differently, and may change an action.
        with torch_set_up(self._device, 1, config.deterministic):
            policy = to_policy(snapshot, self._device, self._parts)
            return self._evaluator.evaluate(policy, protocol or self._protocol(snapshot), lambda _: housekeep())

    def _protocol(self, snapshot: PolicyFile) -> Protocol:
        config, step = self._config, snapshot.header.step
        return run_protocol(config, step == config.steps, evaluation_seed(config, step))
