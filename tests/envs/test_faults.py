"""Environments that would give a wrong result without a word are refused, or warned of."""

import random
import threading
import traceback
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

import rainbow
from rainbow.cli.main import main
from rainbow.runs.folder import RunFolder
from tests.envs.cases import BRIEF, LEARN, Cue, train
from tests.runs import contents, flags

SHARED = Cue()


def changed(method, change):
    """A factory whose `reset` or `step` gives `change` of what it would."""
    real = getattr(Cue, method)
    return type("Changed", (Cue,), {method: lambda self, *given, **named: change(real(self, *given, **named))})


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("Pendulum-v1", "needs discrete actions"),
        ("CartPol-v1", "CartPole"),
        ("no_such_package:Game-v0", "no_such_package"),
        (lambda: 3, "must return a gymnasium.Env"),
        (lambda: SHARED, "the same environment every time"),
        (lambda: TimeLimit(SHARED, 5), "the same environment every time"),
        (partial(Cue, spaces.Sequence(spaces.Discrete(2))), "a Sequence, which is no image"),
        (changed("reset", lambda result: result[0]), "old Gym interface"),
        (changed("step", lambda result: (*result[:3], {})), "at step 1 .* old Gym interface"),
        (lambda: TimeLimit(changed("step", lambda result: (*result[:3], {}))(), 5), "old Gym interface"),
        (type("NoSeed", (Cue,), {"reset": lambda self: np.zeros(1)}), "old Gym interface"),
        (partial(Cue, Box(0, 255, (40, 40), np.uint8), lambda cue: np.full((40, 40), 0.5)), "uint8 space cannot hold"),
        (partial(Cue, show=lambda cue: np.zeros(1 + cue)), r"shape \(2,\) where its space has \(1,\)"),
        (partial(Cue, show=lambda cue: [1e300]), "NaN or infinity"),
        (partial(Cue, show=lambda cue: None), "a NoneType as an observation"),
        (partial(Cue, spaces.Discrete(2), lambda cue: -cue), "outside Discrete"),
        (partial(Cue, spaces.Dict(a=spaces.Discrete(2)), lambda cue: {"b": 0}), "without the key 'a'"),
        (partial(Cue, pay=np.ones(2)), "give one finite number"),
        (partial(Cue, pay=float("nan")), "the reward nan"),
        (changed("reset", lambda result: (result[0], {"action_mask": [0, 0]})), "allows nothing"),
        (changed("reset", lambda result: (result[0], {"action_mask": [1]})), "not 2 values of 0 or 1"),
        (changed("step", lambda result: (*result[:4], {"action_mask": [1, 1]})), "gave none at first"),
        (lambda: NormalizeObservation(Cue()), "NormalizeObservation keeps running statistics"),
        (lambda: NormalizeReward(Cue()), "NormalizeReward keeps running statistics"),
        (lambda: TimeLimit(Centred(Cue()), 5), "Centred keeps running statistics"),
    ],
)
def test_it_is_refused_before_any_work(tmp_path, env, cause):
    with pytest.raises(rainbow.BadInput, match=cause):
        train(tmp_path / "run", env)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("pay", [np.float16(2), np.uint8(2), np.int64(2), np.float32([2])], ids=repr)
def test_any_number_is_a_reward(tmp_path, pay):
    assert set(train(tmp_path, partial(Cue, pay=pay), eval_episodes=20).evaluation["scores"]) <= {0, 2}


def drawing_from(make_generator):
    class Drawing(Cue):
        def reset(self, *, seed=None, options=None):
            self.own = getattr(self, "own", None) or make_generator()
            self.cue = int(self.own.random() < 0.5)
            return self.show(self.cue), {}

    return Drawing


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        (drawing_from(lambda: np.random.default_rng(0)), "ignores its seed, so evaluation plays the same episodes"),
        (drawing_from(np.random.default_rng), "ignores its seed, so its runs will not repeat"),
        (drawing_from(lambda: np.random), "uses a global random generator"),
        (drawing_from(lambda: random), "uses a global random generator"),
        (Cue, ""),
        (partial(Cue, actions=1), ""),
        (partial(Cue, pay=50), ""),
    ],
)
def test_the_warnings_about_seeds(tmp_path, capsys, env, warning):
    train(tmp_path, env)
    said = capsys.readouterr().err
    assert warning in said and said.count("warning") == bool(warning)


def test_a_run_says_once_that_its_returns_pile_up_on_an_end_atom(tmp_path, capsys):
    train(tmp_path, partial(Cue, pay=50), LEARN, log_every=100)
    assert capsys.readouterr().err.count("Widen --value-min and --value-max") == 1


@pytest.mark.parametrize(
    ("other", "fact"),
    [
        (lambda: Cue(pay=2.0), "Cue.pay: 1 against 2"),
        (lambda: TimeLimit(Cue(), 5), "class: Cue against TimeLimit around Cue"),
        (lambda: Cue(show=lambda cue: np.float32([cue / 2])), "sum of a trial's frames"),
    ],
)
def test_another_environment_never_passes_for_a_runs_own(tmp_path, refusal, other, fact):
    train(tmp_path / "one", lambda: Cue())
    before = contents(tmp_path)
    assert train(tmp_path / "one", lambda: Cue()).steps == BRIEF["steps"]
    for steps in (BRIEF["steps"], 100):
        with pytest.raises(rainbow.BadInput, match=f"holds a run on another environment .{fact}"):
            train(tmp_path / "one", other, steps=steps)
    assert contents(tmp_path) == before
    train(tmp_path / "other", other, seed=2)
    assert "are on different environments" in refusal("compare", tmp_path)


class Failing(Cue):
    """At its 150th reset."""

    resets = 0

    def __init__(self, raises):
        super().__init__()
        self.raises = raises

    def reset(self, **options):
        observation, info = super().reset(**options)
        self.resets += 1
        if self.resets == 150 and self.raises:
            raise FileNotFoundError("no such level")
        return observation * np.nan if self.resets == 150 else observation, info


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("raises", [False, True])
def test_a_failure_saves_and_the_run_goes_on(tmp_path, raises, workers):
    start = partial(train, tmp_path, partial(Failing, raises), steps=500, num_envs=2, workers=workers)
    with pytest.raises(FileNotFoundError if raises else rainbow.RunFailure) as caught:
        start()
    shown = "".join(traceback.format_exception(caught.value))
    if raises:
        assert shown.count('raise FileNotFoundError("no such level")') == 1
    else:
        assert (
            "at the reset of the episode with seed" in shown and "factory/partial gave an observation with NaN" in shown
        )
    assert RunFolder(tmp_path).read_record()["step"] == 298
    assert start().evaluation["step"] == 500


@pytest.fixture
def registered(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Failing-v0", Failing, kwargs={"raises": True})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return spec.id


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"workers": 1}, {"eval_episodes": 3000, "eval_every": 20, "eval_processes": 1}])
def test_the_command_shows_the_traceback_of_an_id_that_the_script_registered(tmp_path, capsys, registered, where):
    settings = BRIEF | {"steps": 200 if "workers" in where else 100} | where
    assert main(["train", "--env", registered, *flags(settings), "--run-dir", str(tmp_path)]) == 1
    assert capsys.readouterr().err.count('raise FileNotFoundError("no such level")') == 1
    assert RunFolder(tmp_path).read_record()["step"] >= 20


def test_a_factory_that_cannot_be_pickled_needs_no_workers(tmp_path):
    lock = threading.Lock()
    with pytest.raises(rainbow.BadInput, match="use --workers 0"):
        train(tmp_path, lambda: lock and Cue(), workers=1)
    assert train(tmp_path, lambda: lock and Cue()).steps == BRIEF["steps"]
