"""What people bring is read rightly: each case is learned, or gives the frames that are written out here."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from gymnasium.wrappers import FrameStackObservation

import rainbow
from rainbow.agent.batches import dummy_batch, dummy_inputs
from rainbow.agent.nets.inputs import unpack
from rainbow.backends.plain import PlainBackend
from rainbow.envs.atari import AtariEnv
from rainbow.envs.source import EnvSource
from rainbow.layout import Input, Layout
from rainbow.runs.records import read_lines
from rainbow.settings.config import Config, EnvSettings
from rainbow.training.build import build_learner
from tests.envs.cases import BRIEF, LEARN, NUMBER, Cue, marked, train
from tests.runs import flags, weights

PICTURE = Box(0, 255, (40, 48, 3), np.uint8)
MIXED = spaces.Dict(picture=PICTURE, board=Box(-5, 5, (3, 4), np.int16), turn=spaces.Discrete(2), goal=spaces.Text(9))


def sampled(space, **options):
    """Always the same observation."""
    space.seed(0)
    observation = space.sample()
    return partial(Cue, space, lambda cue: observation, **options)


def source(env, **settings):
    return EnvSource(EnvSettings(env="own", **settings), env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "settings", "kind", "seen"),
    [
        (spaces.Discrete(7, start=2), {}, "vector", (1, 7)),
        (Box(-1, 1, (2, 3), np.float64), {}, "vector", (1, 6)),
        (spaces.Tuple([spaces.Discrete(3), Box(0, 1, (2,))]), {}, "vector", (1, 5)),
        (Box(0, 1, (8, 8, 12), bool), {}, "grid", (12, 8, 8)),
        (Box(0, 1, (12, 8, 8), np.float32), {}, "grid", (12, 8, 8)),
        (Box(-1, 1, (6, 7), np.int8), {}, "grid", (1, 6, 7)),
        (Box(0, 16, (2, 6, 7), np.uint32), {"history": 3}, "grid", (6, 6, 7)),
        (Box(0, 2**16, (2, 6, 7), np.uint32), {"history": 3}, "vector", (3, 84)),
        (spaces.MultiBinary((3, 3, 2)), {}, "grid", (2, 3, 3)),
        (Box(0, 1, (64, 64), np.uint8), {}, "grid", (1, 64, 64)),
        (Box(0, 255, (3, 100, 100), np.uint8), {}, "image", (1, 84, 84)),
        (PICTURE, {"history": 4}, "image", (4, 84, 84)),
        (PICTURE, {"history": 2, "colour": True, "image_size": 0}, "image", (6, 40, 48)),
        (Box(0, 255, (4, 84, 84), np.uint8), {"preset": "smoke"}, "image", (4, 84, 84)),
        (Box(0, 255, (2, 50, 50, 3), np.uint8), {"preset": "smoke"}, "image", (2, 84, 84)),
        (PICTURE, {"observation": "grid"}, "grid", (3, 40, 48)),
        (Box(0, 255, (7, 7), np.uint8), {"observation": "image"}, "image", (1, 84, 84)),
        (Box(0, 1, (3, 3), np.int64), {"observation": "vector"}, "vector", (1, 9)),
    ],
    ids=str,
)
def test_what_the_network_sees(tmp_path, capsys, space, settings, kind, seen):
    rainbow.train(env=sampled(space), **BRIEF | settings, run_dir=tmp_path)
    network = rainbow.load_policy(tmp_path).network
    assert (network.layout.kinds, network.input_shape) == ({kind}, seen)
    assert next(network.torso.parameters()).ndim == (2 if kind == "vector" else 4)
    said = capsys.readouterr().out
    assert f"reads      {kind}, " in said and f"the network sees {'×'.join(map(str, seen))}," in said


@pytest.mark.slow
def test_a_wrappers_stack_is_not_stacked_again_nor_taken_for_colours(tmp_path):
    def stacked():
        return FrameStackObservation(sampled(Box(0, 255, (40, 40), np.uint8))(), 3)

    settings = BRIEF | {"preset": "smoke"}  # whose history is 4
    train(tmp_path, stacked, settings)
    assert train(tmp_path, stacked, settings, steps=50).steps == 50
    assert rainbow.load_policy(tmp_path).network.input_shape == (3, 84, 84)


@pytest.mark.parametrize(("given", "planes"), [({}, 4), ({"history": 2}, 8), ({"history": 4}, 16)])
def test_a_picture_of_four_channels_is_taken_for_a_stack_unless_a_history_is_given(tmp_path, given, planes):
    train(tmp_path, sampled(Box(0, 255, (40, 40, 4), np.uint8)), BRIEF | {"preset": "smoke"}, **given)
    assert rainbow.load_policy(tmp_path).network.input_shape == (planes, 84, 84)


@pytest.mark.parametrize("axis", [0, 2])
def test_an_image_becomes_its_luminance_or_keeps_its_colours(axis):
    picture = np.moveaxis(np.full((30, 32, 3), (255, 0, 9), np.uint8), 2, axis)
    env = partial(Cue, Box(0, 255, picture.shape, np.uint8), lambda cue: picture)
    assert set(source(env).make().reset()[0].flat) == {round(0.299 * 255 + 0.114 * 9)}
    assert np.array_equal(source(env, colour=True, image_size=0).make().reset()[0], picture)


def test_a_grid_reaches_the_torso_unscaled_with_its_channels_in_order():
    board = np.arange(5 * 5 * 2, dtype=np.uint8).reshape(5, 5, 2)
    found = source(partial(Cue, Box(0, 255, board.shape, np.uint8), lambda cue: board)).spaces
    network = build_learner(Config(history=2, hidden_units=4), found, {}, torch.device("cpu")).online
    seen = network.scale(torch.from_numpy(np.stack([board, board + 100])[None]))[0]
    assert np.array_equal(seen, [board[..., 0], board[..., 1], board[..., 0] + 100, board[..., 1] + 100])


@pytest.mark.parametrize("seed", range(8))
def test_packing_loses_nothing(seed):
    generator = np.random.default_rng(seed)
    types = generator.choice(["bool", "uint8", "int16", "int64", "float32"], size=3)
    shapes = [tuple(generator.integers(1, 4, size=2).tolist()) for _ in types]
    layout = Layout(tuple(Input("grid", *each, key="k") for each in zip(shapes, types, strict=True)), mask_size=3)
    arrays = [generator.integers(-9, 9, (2, 3, *each.shape)).astype(each.dtype) for each in layout.inputs]
    masks = generator.random((2, 3, 3)) < 0.5
    frames = layout.pack(arrays, masks)
    assert frames.shape == (2, 3, sum(each[0, 0].nbytes for each in arrays) + 3)
    assert all(map(np.array_equal, unpack(layout, torch.from_numpy(frames)), arrays))
    assert np.array_equal(layout.allowed(frames), masks[:, -1])


def in_a_dict(key):
    still = sampled(MIXED)().show(0)
    shows = {"board": marked((3, 4), np.int16, ((0, 0), -1), ((0, 0), 1)), "turn": int}
    return partial(Cue, MIXED, lambda cue: still | {key: shows[key](cue)})


LEARNED = {
    "board": (partial(Cue, Box(0, 1, (5, 5), np.uint8), marked((5, 5), bool, ((2, 1), 1), ((2, 3), 1))), {}),
    "cell codes": (
        partial(
            Cue, Box(0, 255, (7, 7, 3), np.uint8), marked((7, 7, 3), "u1", ((3, 5), (8, 1, 0)), ((3, 5), (9, 0, 0)))
        ),
        {},
    ),
    "colours of one grey": (
        partial(Cue, PICTURE, marked(PICTURE.shape, np.uint8, (..., (255, 0, 0)), (..., (0, 130, 0)))),
        {"colour": True, "image_size": 0},
    ),
    "a dict's board": (in_a_dict("board"), {"image_size": 0}),
    "a dict's number": (in_a_dict("turn"), {"image_size": 0}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", LEARNED)
def test_it_is_learned(tmp_path, case):
    env, settings = LEARNED[case]
    assert train(tmp_path, env, LEARN, **settings).evaluation["mean"] >= 0.99


def dict_torso(shapes):
    assert shapes == {"board": (1, 3, 4), "picture": (1, 84, 84), "turn": (1, 2)}

    class Boards(torch.nn.Module):
        def forward(self, inputs):
            return inputs["board"].view(-1, 12)

    return Boards()


@pytest.mark.slow
def test_a_dict_goes_through_a_users_parts_the_policy_and_export(tmp_path, command):
    import onnxruntime

    own = {"torso": dict_torso, "augmentation": lambda shapes: torch.nn.Identity()}
    train(tmp_path / "own", sampled(MIXED), **own)
    policy = rainbow.load_policy(train(tmp_path / "run", sampled(MIXED), num_envs=2, workers=1).run_dir)
    arrays = dummy_inputs(policy.network, (3,), np.random.default_rng(0))
    stacks = {each.key: array for each, array in zip(policy.network.layout.inputs, arrays, strict=True)}
    command("export", tmp_path / "run", "--out", tmp_path / "policy.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    q_values = exported.run(["q_values"], {f"stacks.{key}": array for key, array in stacks.items()})[0]
    np.testing.assert_allclose(q_values, policy.q_values(stacks), atol=1e-4)
    with pytest.raises(ValueError, match="a dict with the keys"):
        policy.act(arrays[0])


@pytest.mark.slow
def test_a_policy_gives_the_environments_own_actions(tmp_path):
    cues = np.eye(3, dtype=np.float32)
    train(tmp_path, partial(Cue, Box(0, 1, (3,)), cues.__getitem__, actions=3, start=-1), LEARN)
    policy = rainbow.load_policy(tmp_path)
    assert policy.act(cues[:, None]).tolist() == [-1, 0, 1]
    assert policy.act(cues[:, None], masks=[[0, 0, 1], [1, 0, 0], [1, 1, 1]]).tolist() == [1, -1, 1]
    with pytest.raises(ValueError, match="allow an action"):
        policy.act(cues[:, None], masks=np.zeros((3, 3)))


class Strict(gymnasium.Env):
    """Two of five actions are allowed, which the observation does not show. Any other is an error."""

    observation_space, action_space = NUMBER, spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.int8([1] * 5)
        return self.step(0)[::4]

    def step(self, action):
        assert self.mask[action]
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0, 0]))
        return np.float32([0]), 0.0, False, False, {"action_mask": self.mask}


def test_masks_bind_greedy_random_and_evaluated_actions_and_resume(tmp_path):
    settings = {"max_episode_frames": 7, "num_envs": 3, "history": 2, "eval_epsilon": 0.5, "eval_noise": True}
    train(tmp_path / "whole", Strict, steps=300, **settings)
    train(tmp_path / "parts", Strict, steps=300, **settings, log_every=100, callbacks=[lambda event: False])
    train(tmp_path / "parts", Strict, steps=300, **settings)
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    (line,) = read_lines(tmp_path / "whole" / "metrics.jsonl")
    assert min(line[f"action_share/{action}"] for action in range(5)) > 0.05


@pytest.mark.parametrize("double", [True, False])
def test_masks_bind_the_bootstrap_action(double):
    config = Config(history=1, hidden_units=8, distributional=False, noisy=False, double=double)
    learner = build_learner(config, source(Strict).spaces, {}, torch.device("cpu"))
    batch, _ = dummy_batch(learner.online, 5, 0, np.random.default_rng(0))
    next_obs = learner.online.layout.pack([np.ones((5, 1, 1))], np.eye(5)[:, None])  # row i allows only action i
    with torch.no_grad():
        now, later = (learner.online(torch.from_numpy(each))[..., 0].numpy() for each in (batch.obs, next_obs))
    errors = now[range(5), batch.actions] - batch.returns - batch.discounts * later.diagonal()
    priorities = PlainBackend(learner).update(batch._replace(next_obs=next_obs)).priorities
    np.testing.assert_allclose(priorities, np.abs(errors), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "reads"),
    [
        ("MinAtar/Breakout-v0", ["reads      grid, ", "10×10×4; the network sees 4×10×10"]),
        ("minigrid:MiniGrid-LavaGapS5-v0", ["image: grid, uint8 7×7×3", "mission: text, which is left out"]),
        (next(name for name in gymnasium.registry if name.startswith("Taxi")), ["6 actions, masked"]),
    ],
)
def test_real_packages_train_without_a_warning(tmp_path, capsys, env, reads):
    rainbow.train(env=env, **BRIEF, max_episode_frames=30, run_dir=tmp_path)
    said = capsys.readouterr()
    assert all(each in said.out for each in reads) and "warning" not in said.err


def test_arguments_and_wrappers_are_recorded_and_a_stored_wrapper_is_never_imported(tmp_path, command, refusal):
    wrapper = "gymnasium.wrappers:TimeAwareObservation"
    words = ["train", "--env", "CartPole-v1", *flags(BRIEF), "--wrappers", wrapper, "--run-dir", tmp_path]
    command(*words, "--env-kwargs", '{"max_episode_steps": 3, "sutton_barto_reward": false}')
    assert "finished" in command(*words, "--env-kwargs", '{"sutton_barto_reward":false,"max_episode_steps":3}')
    assert "env-kwargs was" in refusal(*words)
    assert "must be a JSON object" in refusal(*words, "--env-kwargs", "{size: 5}")
    assert f"add --wrappers {wrapper}" in refusal("evaluate", tmp_path)
    assert f"add --wrappers {wrapper}" in refusal("train", "--config", tmp_path / "config.toml")
    assert set(json.loads(command("evaluate", tmp_path, "--wrappers", wrapper, "--json"))["scores"]) == {3}


def test_a_sweep_takes_environments(tmp_path, command):
    (tmp_path / "sweep.toml").write_text('envs = ["CartPole-v1", "Acrobot-v1"]\n[env-kwargs]\nmax_episode_steps = 9')
    said = command("sweep", tmp_path / "sweep.toml", "--preset", "classic-control", "--out", tmp_path, "--dry-run")
    assert "CartPole-v1, Acrobot-v1" in said and "2 to start" in said


@pytest.mark.slow
def test_atari_flavours(command, refusal):
    def screen(**options):
        env = AtariEnv("freeway", **options)
        env.reset(seed=0)
        return [env.step(0) for _ in range(20)][-1][0].tobytes()

    assert screen() == screen(mode=0) != screen(mode=3)
    said = command(
        "train", "--game", "ALE/Freeway-v5", "--mode", "3", "--full-action-space", "--steps", "30k", "--dry-run"
    )
    assert "freeway (18 actions, sticky with chance 0.25, --mode 3)" in said
    assert "freeway has the modes [0, 1, 2" in refusal("train", "--game", "freeway", "--mode", "99")
