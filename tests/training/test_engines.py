"""The overlapped engine, on a CPU and with stand-ins for graphs, against a slow twin that has the same delays."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import rainbow
from rainbow.agent.seeding import Seeding
from rainbow.backends.cuda import device_frames
from rainbow.backends.cuda.backend import CudaBackend
from rainbow.envs.source import EnvSource
from rainbow.errors import Diverged
from rainbow.replay import ReplayMemory
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import load_parts
from rainbow.settings.presets import presets
from rainbow.training import build
from rainbow.training.engines import overlapped
from rainbow.training.engines.overlapped import usual_moves
from rainbow.training.engines.serial import SerialEngine
from tests import parts
from tests.agent.builders import RoundedStepSize, same_state
from tests.runs import MACHINE_DEPENDENT, VECTORS, outcome
from tests.training.test_resume import stop_at

pytestmark = pytest.mark.slow


class DelayedEngine(SerialEngine):
    """Plain PyTorch. A round's updates are made after the next acting, and their priorities are set a round later."""

    def __init__(self, backend, feed, reset_learner):
        super().__init__(RoundedStepSize(backend.learner), feed, reset_learner)
        self.learner.acting_precision = self.learner.settings.precision
        self.actions, self.sampled, self.priorities = None, [], [[], []]

    def act(self):
        return super().act() if self.actions is None else self.actions

    def learn(self, due_steps):
        self.set_priorities()
        for update in self.feed.due_updates(due_steps, self.backend.redraw_noise):
            if len(self.sampled) == overlapped._MOST_AT_ONCE:
                self.make_updates()
                self.set_priorities()
            self.sampled.append((update, *self.feed.sample(update)))

    def add(self, outcomes):
        acted_on = self._stacks[:, -1].copy()
        for stack, step in zip(self._stacks, outcomes, strict=True):
            kept = np.zeros_like(stack[1:]) if step["terminated"] or step["truncated"] else stack[1:]
            stack[:] = [*kept, step["frame"]]
        self.actions = super().act()
        self.make_updates()
        self.feed.add(acted_on, outcomes)

    def make_updates(self):
        """They share one seed, as a graph's do."""
        seeding, self.learner.seeding, found = self.learner.seeding, Seeding(None, self.learner.device), []
        with seeding.next() if self.sampled else ExitStack():
            for update, batch, future in self.sampled:
                if self.feed.units.is_due(self.learner.updates):
                    self.feed.units.fit(update.horizon)
                result = self.backend.update(batch, future, update.lr_scale)
                self.feed.report(update, result)
                found.append((batch.ids, result.priorities))
                if update.resets:
                    self._reset_learner()
        self.learner.seeding, self.sampled = seeding, []
        self.priorities.append(found)

    def set_priorities(self):
        while len(self.priorities) > 1:
            for ids, priorities in self.priorities.pop(0):
                self.feed.set_priorities(ids, priorities)

    finish = set_priorities


def shrunk(settings, **changes):
    """Every ingredient and schedule of the settings, in a few rounds of two updates each."""
    config = resolve(settings).config
    most = {"batch_size": 2, "hidden_units": 8, "torso_width": 1, "n_step": 2, "first_n_step": 3, "spr_steps": 2}
    most |= {"target_period_updates": 3, "anneal_updates": 3, "reset_period_updates": 3, "updates_per_period": 1}
    fixed = {"num_envs": 2, "update_period_steps": 1, "steps": 16, "learning_starts": 8, "replay_capacity": 100}
    return replace(
        config, **{name: min(getattr(config, name), value) for name, value in most.items()} | fixed | changes
    )


def assert_follows_its_twin(config, monkeypatch, backend="cuda-graphs", storage="device", device="cpu"):
    source, device = EnvSource(config.only(EnvSettings)), torch.device(device)
    with ExitStack() as resources:
        start = partial(build.build_trainer, config, source, load_parts(config), resources=resources)
        ours = start(build.Hardware(device, 1, 0, storage, backend))
        monkeypatch.setattr(build, "SerialEngine", DelayedEngine)
        twin = start(build.Hardware(device, 1, 0, "raw", "plain"))
        lines = []
        for trainer in (ours, twin):
            while trainer.step < config.steps:
                trainer.play_round()
            lines.append(trainer.take_metrics() | dict.fromkeys(MACHINE_DEPENDENT))
    assert ours.engine.backend.name == backend and ours.learner.updates == config.total_updates
    assert same_state(ours.engine, twin.engine) and lines[0] == lines[1]
    np.testing.assert_equal(ours.replay.state_dict(), twin.replay.state_dict())  # the actions and the priorities
    ids = np.array(ours.replay.held_ids())
    assert np.array_equal(ours.replay.frames.gather(ids), twin.replay.frames.gather(ids))


@pytest.mark.parametrize("preset", presets())
def test_every_preset_follows_its_twin(fake_cuda, monkeypatch, preset):
    task = {"env": "CartPole-v1"} if preset in ("auto", "classic-control", "minatar") else {"game": "pong"}
    assert_follows_its_twin(shrunk(task | {"preset": preset}), monkeypatch)


LONGER = {"steps": 260, "replay_capacity": 60, "max_episode_frames": 9, "num_envs": 3, "learning_starts": 15}
CASES = {
    "a mask": {"env": "tests.envs.brought:Legal-v0"},
    "a Dict and a mask": {"env": "tests.formats.auto.stored_auto:Dials-v0", "memory": "gru"},
    "a future": {"env": "CartPole-v1", "auxiliary_loss": "tests.parts:NextReward", "history": 3},
}


@pytest.mark.parametrize("storage", ["device", "raw", "compressed"])
@pytest.mark.parametrize("case", CASES)
def test_it_follows_its_twin_while_the_replay_wraps_and_episodes_are_cut(fake_cuda, monkeypatch, case, storage):
    """The rounds have one update or two, and the units are fitted within a round."""
    config = shrunk(CASES[case], **LONGER, update_period_steps=2, history=3)
    assert_follows_its_twin(config, monkeypatch, storage=storage)


@pytest.mark.parametrize(
    "changes",
    [
        {"num_envs": 1, "update_period_steps": 4, "steps": 40},
        {"updates_per_period": 2, "target_period_updates": 2, "target_rate": 0.5},
        {"updates_per_period": 35, "steps": 12},
        {"priority": False},
    ],
    ids=["rounds without updates", "a target that moves in the graph", "several groups a round", "no priorities"],
)
def test_it_follows_its_twin_whatever_a_round_holds(fake_cuda, monkeypatch, changes):
    assert_follows_its_twin(shrunk({"env": "CartPole-v1"}, **changes), monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings", [{"game": "pong"}, {"game": "pong", "preset": "fast-gpu"}, *CASES.values()], ids=str
)
def test_it_follows_its_twin_on_a_gpu(monkeypatch, settings):
    config = shrunk(settings, **LONGER | {"max_episode_frames": 60}, deterministic=True, precision="float32")
    assert_follows_its_twin(config, monkeypatch, device="cuda:0")


def test_parts_that_no_graph_can_hold_follow_their_twin_eagerly(monkeypatch):
    config = shrunk({"game": "pong"} | parts.ALL_BY_NAME)
    assert_follows_its_twin(config, monkeypatch, backend="cuda-eager")


@pytest.mark.parametrize(
    ("settings", "moves"),
    [
        ({"preset": "paper"}, (False,) * 8),
        ({"preset": "fast"}, (False,)),
        ({"preset": "fast-gpu"}, (True, False, True, False)),  # the first round has three
        ({"preset": "bbf"}, (True, True)),
        ({"preset": "paper", "num_envs": 1}, (False,)),
        ({"preset": "paper", "num_envs": 1000}, (False,) * 32),
    ],
    ids=str,
)
def test_the_usual_round(settings, moves):
    assert usual_moves(resolve({"game": "pong"} | settings).config) == moves
    assert usual_moves(Config(update_period_steps=1000)) == (False,)


def test_a_usual_round_is_two_graphs_and_no_frame_is_uploaded_again(fake_cuda, monkeypatch):
    config = shrunk({"game": "pong", "preset": "fast-gpu"}, target_period_updates=2, precision="float32")
    hardware = build.Hardware(torch.device("cpu"), 1, 0, "device", "cuda-graphs")
    with ExitStack() as resources:
        trainer = build.build_trainer(config, EnvSource(config.only(EnvSettings)), {}, hardware, resources)
        while trainer.step < 10:
            trainer.play_round()
        calls, replay, update_priorities = [], torch.cuda.CUDAGraph.replay, ReplayMemory.update_priorities
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append("graph") or replay(graph))
        monkeypatch.setattr(
            ReplayMemory, "update_priorities", lambda *given: calls.append("priorities") or update_priorities(*given)
        )
        monkeypatch.setattr(device_frames, "_to_tensor", lambda _: calls.append("upload"))
        monkeypatch.setattr(trainer.learner, "move_target", lambda: calls.append("move outside the graph"))
        for _ in range(2):
            trainer.play_round()
    assert calls == ["graph", "graph", "priorities", "graph", "graph"]


MANY = VECTORS | {"num_envs": 6, "update_period_steps": 2, "replay_capacity": 90, "head": "iqn", "quantiles": 3}


def test_a_stopped_run_resumes_bit_for_bit(as_on_a_gpu, tmp_path):
    rainbow.train(**MANY, run_dir=tmp_path / "whole", quiet=True)
    rainbow.train(**MANY, run_dir=tmp_path / "saved often", checkpoint_every=0, quiet=True)
    for step in (24, 42, 120):
        stop_at(step, tmp_path / "stopped", **MANY)
    rainbow.train(**MANY, run_dir=tmp_path / "stopped", quiet=True)
    record = RunFolder(tmp_path / "whole").read_record()
    assert (record["learner"], record["replay_storage"]) == ("cuda-graphs", "device")
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole") == outcome(tmp_path / "saved often")


@pytest.mark.parametrize("first_on_a_gpu", [True, False])
def test_a_run_goes_on_with_the_other_engine(request, monkeypatch, tmp_path, first_on_a_gpu):
    if first_on_a_gpu:
        request.getfixturevalue("as_on_a_gpu")
    stop_at(120, tmp_path, **MANY)
    backends = [RunFolder(tmp_path).read_record()["learner"]]
    monkeypatch.undo() if first_on_a_gpu else request.getfixturevalue("as_on_a_gpu")
    result = rainbow.train(**MANY, run_dir=tmp_path, quiet=True)
    backends.append(RunFolder(tmp_path).read_record()["learner"])
    assert sorted(backends) == ["cuda-graphs", "plain"] and result.history[-1]["updates"] == 80


def test_divergence_in_the_newest_updates_spoils_no_checkpoint(as_on_a_gpu, monkeypatch, tmp_path):
    """The loss alone goes wrong, so only a look at the results under way can tell."""
    start_download = CudaBackend.start_download

    def spoilt_from_update_31(backend, count):
        wait, is_spoilt = start_download(backend, count), backend.learner.updates > 31
        return lambda: [each._replace(loss=np.nan) if is_spoilt else each for each in wait()]

    monkeypatch.setattr(CudaBackend, "start_download", spoilt_from_update_31)
    with pytest.raises(Diverged, match=r"at step 104.*checkpoint at step 102 is intact"):
        rainbow.train(**MANY, run_dir=tmp_path, checkpoint_every=0, quiet=True)
