"""Actions of several parts, masks from elsewhere than `info`, and nested observations."""

import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import rainbow
from rainbow.envs.actions import Actions
from tests.envs.brought import AUTO, Legal, Match, Recall
from tests.envs.cases import NUMBER, Cue, marked, train

BRIEF = AUTO | {"steps": 240, "eval_episodes": 2}
SEVERAL = [
    spaces.MultiDiscrete([2, 3], start=[5, -1]),
    spaces.MultiBinary(2),
    spaces.Tuple([spaces.Discrete(2, start=1), spaces.Discrete(3)]),
    spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]),
]


@pytest.mark.parametrize("space", [*SEVERAL, spaces.MultiDiscrete([[2, 2], [1, 3]])], ids=str)
def test_each_action_is_offered_once(space):
    actions = Actions(space)
    assert all(space.contains(actions.own(index)) for index in range(actions.count))
    space.seed(0)
    sampled = {json.dumps(space.sample(), default=lambda array: array.tolist()) for _ in range(300)}
    assert sorted(actions.names()) == sorted(sampled)


@pytest.mark.slow
@pytest.mark.parametrize("space", SEVERAL, ids=str)
def test_a_policy_gives_the_environments_own_actions(tmp_path, space):
    assert train(tmp_path, partial(Match, space), AUTO).evaluation["mean"] == 1
    env = Match(space)
    seen = spaces.flatten(space, env.reset(seed=0)[0])
    (action,) = rainbow.load_policy(tmp_path).act(seen[None, None])
    assert env.step(action)[1] == 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.MultiDiscrete([11] * 3), "limit of 1,024 combinations"),
        (spaces.MultiBinary(10**6), "1,000,000 parts"),
        (spaces.Box(-1, 1, (2,)), "DiscretizeAction"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]), "needs discrete actions"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_other_actions_are_refused_with_a_remedy(space, message):
    with pytest.raises(rainbow.BadInput, match=message):
        Actions(space)


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1], ([1, 0], [0, 1, 1]), [0, 1, 1, 0, 0, 0]])
def test_a_mask_may_be_by_part_or_by_combination(mask):
    assert Actions(spaces.MultiDiscrete([2, 3])).to_mask(mask).tolist() == [0, 1, 1, 0, 0, 0]


class KeyedLegal(Legal):
    action_masks = None

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(cue=spaces.Discrete(3), mask=spaces.MultiBinary(3))
        self.show = lambda cue: {"cue": cue, "mask": np.int8(np.arange(3) != cue)}


@pytest.mark.slow
@pytest.mark.parametrize("env", [Legal, KeyedLegal])
def test_a_mask_from_a_method_or_a_key_is_never_broken(tmp_path, env):
    result = train(tmp_path, env, AUTO)
    assert result.evaluation["mean"] == 1 and json.loads((tmp_path / "run.json").read_text())["reward_range"] == [0, 1]


def test_a_key_named_mask_that_fits_no_action_is_an_observation(tmp_path):
    space = spaces.Dict(mask=spaces.MultiBinary(7))
    train(tmp_path, partial(Cue, space, lambda cue: {"mask": np.zeros(7, np.int8)}), BRIEF)
    assert rainbow.load_policy(tmp_path).network.layout.mask_size == 0


@pytest.mark.slow
def test_a_picture_deep_in_a_dict_is_learned_from(tmp_path):
    picture = marked((32, 32, 3), np.uint8, (np.s_[:16], 255), (np.s_[16:], 255))
    camera = spaces.Dict(camera=spaces.Box(0, 255, (32, 32, 3), np.uint8), speed=NUMBER)
    space = spaces.Dict(robot=spaces.Dict(head=camera), goal=spaces.Dict(x=NUMBER, y=NUMBER))
    zero = np.float32([0])

    def show(cue):
        return {"robot": {"head": {"camera": picture(cue), "speed": zero}}, "goal": {"x": zero, "y": zero}}

    assert train(tmp_path, partial(Cue, space, show), AUTO, steps=800, batch_size=8).evaluation["mean"] == 1
    inputs = {each.key: each.kind for each in rainbow.load_policy(tmp_path).network.layout.inputs}
    assert inputs == {"robot.head.camera": "image", "robot.head.speed": "vector", "goal": "vector"}


def exported(command, run):
    command("export", run, "--out", run / "model.onnx")
    session = onnxruntime.InferenceSession(run / "model.onnx")
    return session, session.get_modelmeta().custom_metadata_map


@pytest.mark.slow
def test_an_onnx_model_has_the_units_and_the_own_actions(tmp_path, command):
    env = partial(Cue, spaces.Box(0, 1e4, (1,)), lambda cue: np.float32([5000 + 1000 * cue]), start=-1, pay=1e6)
    train(tmp_path, env, AUTO)
    session, metadata = exported(command, tmp_path)
    q_values, probabilities = session.run(None, {"stacks": np.float32([[[5000]], [[6000]]])})
    assert q_values / 1e6 == pytest.approx(np.eye(2), abs=0.1)
    assert probabilities @ json.loads(metadata["support"]) == pytest.approx(q_values, abs=10)
    assert json.loads(metadata["actions"]) == [-1, 0]


@pytest.mark.slow
def test_an_onnx_model_with_memory_says_what_it_takes(tmp_path, command):
    train(tmp_path, Recall, BRIEF, memory="gru", history=3)
    session, metadata = exported(command, tmp_path)
    assert [each.name for each in session.get_inputs()] == ["stacks.previous_action_and_reward", "stacks.observation"]
    assert "one-hot, and then its reward" in metadata["preprocessing_steps"]
