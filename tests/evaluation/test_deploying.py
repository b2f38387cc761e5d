"""What a policy is given in someone's own program is either played rightly or refused."""

import os
import signal
import subprocess
import sys

import ale_py
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import rainbow
from rainbow.envs.atari import AtariEnv
from rainbow.envs.pictures import to_picture
from tests.envs.brought import Legal
from tests.envs.cases import Cue, train
from tests.runs import TINY


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_reading_that_is_no_number_is_refused(bad):
    with pytest.raises(ValueError, match="finite"):
        rainbow.load_policy("cartpole").act([[[0, bad, 0, 0]]])


@pytest.mark.parametrize("mask", [[0, 0], [0, 1]])
def test_a_mask_is_never_ignored(mask):
    with pytest.raises(rainbow.BadInput, match="action_mask"):
        rainbow.load_policy("cartpole").player().act(np.zeros(4, np.float32), {"action_mask": mask})


@pytest.mark.slow
def test_the_player_and_the_onnx_model_keep_to_a_mask(tmp_path, command):
    policy, env = train(tmp_path, Legal).policy, Legal()
    for seed in range(10):
        assert policy.player(env).act(env.reset(seed=seed)[0]) != env.cue
    command("export", tmp_path, "--out", tmp_path / "model.onnx")
    feeds = {"stacks": np.zeros((3, 1, 1), np.float32), "masks": np.eye(3, dtype=bool)}
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)[0].argmax(1).tolist() == [0, 1, 2]


def presses(player, env, steps=400):
    (screen, info), names = env.reset(seed=0), []
    for _ in range(steps):
        action = player.act(screen, info)
        names.append(env.unwrapped.get_action_meanings()[action])
        screen, *_, info = env.step(action)
    return names


@pytest.mark.slow
@pytest.mark.parametrize("is_told", [True, False])
def test_the_player_presses_the_same_buttons_among_all_eighteen(is_told):
    def played(full):
        env = ale_py.AtariEnv("pong", frameskip=1, repeat_action_probability=0, full_action_space=full)
        return presses(rainbow.load_policy("pong").player(env if is_told else None), env)

    assert played(True) == played(False) and {"LEFT", "LEFTFIRE"} & set(played(True))


@pytest.mark.slow
def test_air_raid_is_seen_in_its_own_greys(tmp_path):
    policy = rainbow.train(**TINY | {"game": "air_raid", "eval_episodes": 0}, run_dir=tmp_path, quiet=True).policy
    stacks = []
    for kind in ("rgb", "grayscale"):
        player = policy.player()
        presses(player, ale_py.AtariEnv("air_raid", frameskip=1, repeat_action_probability=0, obs_type=kind), 41)
        stacks.append(player._stack)
    assert np.array_equal(*stacks)
    ours = AtariEnv("air_raid", render_mode="rgb_array")
    ours.reset(seed=0)
    with pytest.raises(rainbow.BadInput, match="grayscale"):
        policy.player().act(ours.render() // 2)


@pytest.mark.parametrize(
    "rendered",
    [np.ones((4, 6, 3)), np.full((4, 6, 3), 255.0), np.ones((4, 6), bool), np.full((4, 6, 1), 255), np.ones((8, 3, 4))],
)
def test_any_render_becomes_a_picture_of_the_first_ones_size(rendered):
    white = np.full((4, 6, 3), 255, np.uint8)
    picture = to_picture(rendered, like=white)
    assert picture.dtype == np.uint8 and np.array_equal(picture, white)


class Growing(Cue):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    side = 8

    def render(self):
        self.side += 2
        return np.full((self.side, self.side, 4), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".gif", ".mp4"])
def test_a_render_of_floats_that_changes_size_is_recorded(tmp_path, suffix):
    video = (tmp_path / "games").with_suffix(suffix)
    rainbow.evaluate(train(tmp_path, Growing).run_dir, env=Growing, episodes=3, video=video, baselines=False)
    assert video.stat().st_size and (suffix != ".gif" or Image.open(video).convert("L").getpixel((0, 0)) == 128)


@pytest.mark.slow
def test_recording_a_pygame_environment_ends_at_sigterm(tmp_path):
    code = "import os, signal, time, rainbow; rainbow.evaluate('cartpole', video='a.gif', max_episode_frames=2, "
    code += (
        "baselines=False, env=None); import pygame; pygame.init(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(1)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "SDL_NO_SIGNAL_HANDLERS"}
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment | {"SDL_VIDEODRIVER": "dummy"})
    assert ended.returncode == -signal.SIGTERM


@pytest.mark.slow
def test_evaluating_needs_no_video_library():
    code = "import sys, rainbow; rainbow.evaluate('cartpole', episodes=1); sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
