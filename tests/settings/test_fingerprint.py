import os
import time
from argparse import Namespace

import gymnasium
import pytest

from rainbow.envs.identity import describe
from rainbow.settings.fingerprint import difference, function_fingerprint


def closure(held):
    return lambda: held


class Holder:
    def __init__(self, held):
        self.held = held

    def __call__(self):
        return self.held


@pytest.mark.parametrize("make", [closure, Holder, lambda held: Holder(held).__call__, lambda held: lambda x=held: x])
@pytest.mark.parametrize("pair", [(0, 0.9), ("relu", "tanh"), ([64], [64, 64]), ({"a": 1}, {"a": 2})], ids=str)
def test_functions_that_hold_other_values_differ(make, pair):
    one, twin, other = (function_fingerprint("torso", make(each)) for each in (pair[0], *pair))
    assert difference(one, other) and not difference(one, twin) and "relu" not in str(one)


@pytest.mark.parametrize("pair", [(min, max), (Namespace(size=1), Namespace(size=2))], ids=["function", "namespace"])
def test_so_do_closures_over_other_code_or_settings(pair):
    assert difference(*(function_fingerprint("torso", closure(each)) for each in pair))


def test_so_do_two_lambdas():
    assert difference(function_fingerprint("torso", lambda x: x + 1), function_fingerprint("torso", lambda x: x + 2))


def test_an_environments_settings_count_and_what_belongs_to_its_process_does_not():
    env = gymnasium.Env()
    env.action_space = env.observation_space = gymnasium.spaces.Discrete(2)
    vars(env).update(
        width=1, level="hard", sizes=[1.5, 2], owner=os.getpid(), born=time.time(), key="k3y-77", log="a/b"
    )
    assert {name for name in describe(env, env) if "." in name} == {"Env.width", "Env.level", "Env.sizes"}
