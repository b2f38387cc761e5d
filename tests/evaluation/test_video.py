import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rainbow.envs.atari import AtariEnv
from rainbow.envs.pool import EnvPool


@pytest.fixture
def screens(monkeypatch):
    shown, render = [], EnvPool.render
    monkeypatch.setattr(EnvPool, "render", lambda pool: shown.append(render(pool)) or shown[-1])
    return shown


def record(command, run, path, *options):
    return json.loads(command("evaluate", run, "--json", "--max-episode-frames", 200, "--video", path, *options))


@pytest.mark.slow
def test_a_gif_holds_every_screen_exactly(tiny_run, tmp_path, command, screens):
    result = record(command, tiny_run, tmp_path / "partie été.gif")
    with Image.open(tmp_path / "partie été.gif") as gif:
        pictures = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert len(screens) > 40 and np.array_equal(pictures, screens)
    assert result == json.loads(command("evaluate", tiny_run, "--json", "--max-episode-frames", 200, "--episodes", 1))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "codec"), [("game.webm", "VP80"), ("take:1.MP4", "h264")])
def test_a_film_shows_the_game_in_a_common_codec(tiny_run, tmp_path, monkeypatch, command, screens, name, codec):
    monkeypatch.chdir(tmp_path)
    record(command, tiny_run, name, "--distributions")
    film = cv2.VideoCapture(str(tmp_path / name))
    assert int(film.get(cv2.CAP_PROP_FOURCC)) == cv2.VideoWriter.fourcc(*codec)
    assert film.get(cv2.CAP_PROP_FPS) == pytest.approx(15)
    pictures = []
    while (picture := film.read()[1]) is not None:
        pictures.append(picture)
    assert len(pictures) == len(screens) and pictures[0].shape == (420, 660, 3)
    assert np.abs(pictures[-1][::2, :320:2, ::-1].astype(int) - screens[-1]).mean() < 4
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_sprites_that_flicker_are_drawn():
    env = AtariEnv("space_invaders", render_mode="rgb_array")
    env.reset(seed=0)
    hidden_on_the_last_frame = 0
    for _ in range(100):
        env.step(1)
        hidden_on_the_last_frame += (env.render() > env._ale.getScreenRGB()).any()
    assert hidden_on_the_last_frame > 20


@pytest.mark.parametrize(("name", "cause"), [("game.avi", "must end in .webm"), ("absent/game.gif", "folder that")])
def test_a_bad_name_is_refused(tiny_run, tmp_path, refusal, name, cause):
    assert cause in refusal("evaluate", tiny_run, "--video", tmp_path / name)
    assert not list(tmp_path.iterdir())
