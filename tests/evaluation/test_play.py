"""`rainbow play`: the shipped agents, the picture, and the window under SDL's dummy driver."""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pygame
import pytest
from PIL import Image

import rainbow
from rainbow.agent.policy_file import find_policy, read_policy_file, shipped_agents, slimmed, write_policy_file
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation import dashboard
from rainbow.evaluation.dashboard import CHOSEN, Dashboard, saliency_map
from rainbow.evaluation.window import Window
from rainbow.runs.folder import RunFolder
from rainbow.training import run as training_run
from tests.runs import VECTORS, outcome


@pytest.fixture
def keys(monkeypatch):
    """Give it a list of events for each look at the keyboard. It returns each picture, with the steps before it."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("rainbow.evaluation.watching.frame_rate", lambda source: 1e9)
    painted, steps, paint, observe = [], [], Window._paint, Dashboard.observe
    monkeypatch.setattr(Dashboard, "observe", lambda *arguments: steps.append(observe(*arguments)))
    monkeypatch.setattr(Window, "_paint", lambda *each: painted.append((len(steps), each[1])) or paint(*each))

    def press(*looks):
        looks = iter(looks)

        def get():
            look = next(looks, [])
            look = look() or [] if callable(look) else look
            return [pygame.Event(pygame.KEYDOWN, key=key) if key else pygame.Event(pygame.QUIT) for key in look]

        monkeypatch.setattr(pygame.event, "get", get)
        return painted

    return press


def test_the_agents_are_listed_and_found_under_any_usual_spelling(command, refusal):
    said = command("play")
    assert {"pong", "space_invaders", "cartpole"} <= shipped_agents().keys()
    assert all(f"\n{name} " in said for name in shipped_agents())
    for spelling, name in (("Space Invaders", "space_invaders"), ("CartPole-v1", "cartpole"), ("PONG", "pong")):
        assert find_policy(Path(spelling)) == shipped_agents()[name]
    for name in ("play", "evaluate"):
        assert all(part in refusal(name, "pnog") for part in (*shipped_agents(), "did you mean pong?"))
    assert sum(file.stat().st_size for file in shipped_agents().values()) < 15e6


def test_a_file_or_folder_of_that_name_wins(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert rainbow.load_policy("pong").header.env.game == "pong"
    shutil.copy(tiny_run / "policy.safetensors", "pong")
    assert rainbow.load_policy("pong").header.env.game == "space_invaders"
    Path("cartpole").mkdir()
    with pytest.raises(rainbow.BadInput, match=r"cartpole/policy\.safetensors is missing$"):
        rainbow.load_policy("cartpole")


@pytest.mark.slow
def test_a_shipped_agent_is_evaluated_exported_and_trained_on(tmp_path, command):
    assert json.loads(command("evaluate", "cartpole", "--episodes", 2, "--json"))["scores"] == [500, 500]
    assert "Wrote" in command("export", "cartpole", "--out", tmp_path / "model.onnx")
    settings = {"steps": 120, "learning_starts": 100, "learning_rate": 1e-9, "eval_episodes": 1}
    result = rainbow.train(env="CartPole-v1", init_from="cartpole", **settings, run_dir=tmp_path / "run", quiet=True)
    assert result.evaluation["mean"] == 500 and result.history[-1]["noise_size"] > 0.01


def test_a_slim_file_plays_as_the_whole_one(tiny_run, tmp_path):
    header, weights = read_policy_file(tiny_run)
    write_policy_file(file := tmp_path / "slim.safetensors", header, slimmed(weights))
    stacks = np.random.default_rng(0).integers(256, size=(4, 4, 84, 84), dtype=np.uint8)
    whole, slim = map(rainbow.load_policy, (tiny_run, file))
    assert slim.q_values(stacks) == pytest.approx(whole.q_values(stacks), abs=1e-3)
    assert slim.network.mean_sigma() == pytest.approx(whole.network.mean_sigma())
    assert file.stat().st_size < 0.45 * (tiny_run / "policy.safetensors").stat().st_size


def test_a_policy_file_records_its_preset_steps_and_score(tiny_run):
    folder = RunFolder(tiny_run)
    means = {each["step"]: each["mean"] for each in folder.read_evaluations()}
    for file in (folder.policy, folder.best):
        header = read_policy_file(file).header
        assert (header.preset, header.score) == ("smoke", means[header.step])


def highlighted_rows(policy):
    with closing(StackedPool(EnvSource(policy.header.env), 1, 4, render=True)) as pool:
        pool.reset({0: 0})
        board = Dashboard(policy)
        board.observe(pool)
    actions = board.draw()[dashboard._HEADER_HEIGHT : -dashboard._CURVE_HEIGHT - dashboard._AXIS_HEIGHT, -100]
    return set(np.flatnonzero((actions == CHOSEN).all(-1)) // (len(actions) // 6)), policy.q_values(pool.stacks)[0]


def test_the_picture_highlights_the_action_that_the_policy_takes(tiny_run):
    policy = rainbow.load_policy(tiny_run)
    rows, q_values = highlighted_rows(policy)
    policy.network.support.neg_()
    assert rows == {q_values.argmax()} and highlighted_rows(policy)[0] == {q_values.argmin()}


def histograms_of(run_dir, head):
    rainbow.train(**VECTORS | {"steps": 48, "eval_episodes": 0}, head=head, run_dir=run_dir, quiet=True)
    policy = rainbow.load_policy(run_dir)
    policy.network.value_scale.offset.add_(100)  # so that the head's units are far from those of the rewards
    with closing(StackedPool(EnvSource(policy.header.env), 1, 1, render=True)) as pool:
        pool.reset({0: 0})
        board = Dashboard(policy)
        board.observe(pool)
    bars = board.draw()[dashboard._HEADER_HEIGHT : -dashboard._CURVE_HEIGHT, dashboard._BARS_LEFT - dashboard._WIDTH :]
    return board._moment.histograms, policy.q_values(pool.stacks)[0], (bars == CHOSEN).all(-1).any()


@pytest.mark.parametrize("head", ["categorical", "hl-gauss", "qr-dqn", "iqn"])
def test_the_picture_shows_distributions_whose_means_are_the_q_values(tmp_path, head):
    (chances, low, high), q_values, has_bars = histograms_of(tmp_path, head)
    count = chances.shape[1]
    assert has_bars and chances @ np.linspace(low, high, count) == pytest.approx(q_values, abs=(high - low) / count)


def test_a_scalar_head_has_no_distribution_to_show(tmp_path):
    histograms, _, has_bars = histograms_of(tmp_path, "scalar")
    assert histograms is None and not has_bars


def test_saliency_is_the_change_that_a_pixel_makes():
    policy = rainbow.load_policy("space_invaders")
    with closing(StackedPool(EnvSource(policy.header.env), 1, 4)) as pool:
        pool.reset({0: 0})
    stack = pool.stacks[:, -1:].repeat(4, 1).clip(0, 254)
    heat = saliency_map(policy, stack, 1)
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    nudged = stack.repeat(5, 0)
    nudged[range(1, 5), range(4), y, x] += 1
    q_values = policy.q_values(nudged)
    advantages = q_values[:, 1] - q_values.mean(1)
    assert 255 * np.abs(advantages[1:] - advantages[0]).sum() == pytest.approx(heat.max(), rel=0.2)


@pytest.mark.slow
def test_a_video_needs_no_window_and_shows_the_game_that_evaluate_scores(tmp_path, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    options = ("space_invaders", "--max-episode-frames", 500, "--seed", 3)
    said = command("play", *options, "--video", tmp_path / "game.gif")
    score = json.loads(command("evaluate", *options, "--episodes", 1, "--no-baselines", "--json"))["mean"]
    with Image.open(tmp_path / "game.gif") as gif:
        assert gif.size == (660, 420) and gif.n_frames > 100
    assert f"episode 1: score {score:.1f}" in said and score > 0


def test_one_line_gives_the_remedy_for_no_display_or_no_pygame(refusal, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert "no display" in (line := refusal("play", "pong")) and "--video" in line
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert "pip install 'rainbow-dqn[play]'" in refusal("play", "pong")


@pytest.mark.slow
def test_the_keys_pause_step_and_show_saliency_and_closing_is_no_error(keys, command):
    painted = keys([], [pygame.K_SPACE], [], [], [pygame.K_s], [pygame.K_RIGHT], [pygame.K_SPACE], [], [None])
    command("play", "pong")
    assert [steps for steps, _ in painted] == [1, 2, 2, 2, 3, 4, 5]
    plain, salient = painted[2][1], painted[3][1]
    assert (plain != salient)[:, :320].any() and (plain == salient)[:, 320:].all()


def test_the_speed_keys_change_the_time_between_steps(keys, monkeypatch):
    now = [1.0]
    monkeypatch.setattr("rainbow.evaluation.window.time.monotonic", lambda: now[0])
    monkeypatch.setattr("rainbow.evaluation.window.time.sleep", lambda wait: now.__setitem__(0, now[0] + wait + 1e-9))
    times = []
    with closing(Window("test")) as window:
        for pressed in ([], [], [pygame.K_UP], [pygame.K_DOWN] * 2):
            keys(pressed)
            window.show(lambda _: np.zeros((8, 8, 3), np.uint8), 0.2)
            times.append(now[0])
    assert np.diff(times) == pytest.approx([0.2, 0.1, 0.4], abs=1e-6)


@pytest.mark.slow
def test_the_window_follows_a_run_in_progress(keys, command, tmp_path, monkeypatch):
    monkeypatch.setattr(training_run, "_SECONDS_BETWEEN_POLICIES", 0)
    settings, written = VECTORS | {"eval_every": 0, "quiet": True}, []

    def keep(event):
        if event.step == 20:  # before any checkpoint or evaluation
            written.append(shutil.copy(tmp_path / "run/policy.safetensors", tmp_path / "early.safetensors"))

    rainbow.train(**settings, run_dir=tmp_path / "run", callbacks=[keep])
    monkeypatch.setattr(training_run, "_SECONDS_BETWEEN_POLICIES", 1000)
    assert outcome(rainbow.train(**settings, run_dir=tmp_path / "unwatched").run_dir) == outcome(tmp_path / "run")
    assert read_policy_file(written[0]).header.step < 20
    keys([], lambda: shutil.copy(tmp_path / "run/policy.safetensors", written[0]) and None)
    assert command("play", written[0], "--episodes", 2).count("after 200 steps") == 2
