import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rainbow.envs import atari
from rainbow.envs.atari import AtariEnv, spare_consoles
from rainbow.envs.published import human_normalized, published_scores
from rainbow.envs.screens import GreyScreen, Preprocessor
from rainbow.errors import BadInput
from rainbow.settings.games import find_game, implied_sticky_actions


@pytest.fixture(autouse=True)
def new_consoles():
    """So that a new environment here has a console that has played nothing."""
    spare_consoles.cache_clear()


def play(env, steps, seed=0):
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        frame, reward, terminated, truncated, info = env.step(action)
        yield frame.tobytes(), reward, terminated, truncated, info
        if terminated or truncated:
            env.reset()


def test_passes_gymnasiums_checker():
    check_env(AtariEnv("pong", sticky_actions=0.25, render_mode="rgb_array"), skip_render_check=True)


@pytest.mark.slow
@pytest.mark.parametrize("game", ["space_invaders", "ms_pacman", "breakout", "road_runner"])
def test_frames_equal_gymnasiums_byte_for_byte(game):
    ours, raw = AtariEnv(game, noop_max_frames=1), ale_py.AtariEnv(game, frameskip=1, repeat_action_probability=0)
    theirs = gymnasium.wrappers.AtariPreprocessing(raw, noop_max=1)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    raw.ale.restoreState(ours._ale.cloneState(include_rng=True))  # a console remembers how it was switched on
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=300):
        (frame, *outcome, _), (expected_frame, *expected, _) = ours.step(action), theirs.step(action)
        assert outcome == expected
        if outcome[1]:
            break  # Gymnasium's last frame is stale
        assert np.array_equal(frame, expected_frame)


@pytest.mark.parametrize("height", [210, 250])
def test_resizing_only_what_changed_gives_the_bytes_of_resizing_it_all(height):
    generator, resize, screen = np.random.default_rng(0), Preprocessor(), np.zeros((height, 160), np.uint8)
    for share in generator.choice([0, 0.01, 0.1, 0.5, 1], 200):
        changed = generator.random(screen.shape) < share**2
        screen[changed] = generator.integers(256, size=changed.sum())
        frame = resize(screen)
        assert np.array_equal(frame, cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA))
        frame[:] = 0  # it is the caller's


@pytest.mark.parametrize("game", ["battle_zone", "air_raid", "qbert"])
def test_the_grey_screen_is_the_consoles_own_as_new_colours_appear(game):
    env = AtariEnv(game)
    screen = GreyScreen(env._ale)
    env.reset(seed=0)
    for _ in play(env, 150):
        assert np.array_equal(screen.read(), env._ale.getScreenGrayscale())


def test_kaixhin_preprocessing_resizes_before_it_pools():
    env, console = (AtariEnv("space_invaders", preprocessing="kaixhin") for _ in range(2))
    env.reset(seed=0)
    console.reset(seed=0)
    for _ in range(60):
        screens = []
        for _ in range(4):
            console._ale.act(ale_py.Action.FIRE)
            screens.append(cv2.resize(console._ale.getScreenGrayscale(), (84, 84), interpolation=cv2.INTER_LINEAR))
        assert np.array_equal(env.step(1)[0], np.maximum(screens[2], screens[3]))


@pytest.mark.slow
def test_in_the_unpooled_share_of_games_a_frame_is_the_last_screen_alone():
    env, unpooled = AtariEnv("space_invaders", unpooled_share=0.25), []
    for seed in range(40):
        env.reset(seed=seed)
        last_screens = [
            frame == cv2.resize(env._ale.getScreenGrayscale(), (84, 84), interpolation=cv2.INTER_AREA).tobytes()
            for frame, *_ in play(env, 60)
        ]
        unpooled.append(all(last_screens))
    assert 5 <= sum(unpooled) <= 15


def test_lost_lives_do_not_end_the_game_and_rewards_are_raw():
    env = AtariEnv("space_invaders")
    env.reset(seed=0)
    steps = list(play(env, 1200))
    game = steps[: [step[2] for step in steps].index(True) + 1]
    assert [info["lives"] for *_, info in game if info["life_lost"]] == [2, 1, 0]
    assert max(reward for _, reward, *_ in game) >= 10


def test_the_frame_cap_is_exact_and_is_no_terminal():
    env = AtariEnv("pong", noop_max_frames=1, max_episode_frames=11)
    env.reset(seed=0)
    ends = [(terminated, truncated, info["episode_frames"]) for *_, terminated, truncated, info in play(env, 3)]
    assert ends == [(False, False, 5), (False, False, 9), (False, True, 11)]


def test_no_ops_run_from_one_to_the_most():
    env = AtariEnv("pong", noop_max_frames=3)
    assert {env.reset(seed=seed)[1]["episode_frames"] for seed in range(20)} == {1, 2, 3}


@pytest.mark.parametrize("fire", [False, True])
def test_fire_on_reset_serves_the_ball(fire):
    env = AtariEnv("breakout", fire_on_reset=fire)
    env.reset(seed=0)
    assert any(env.step(0)[4]["life_lost"] for _ in range(150)) == fire


@pytest.mark.slow
def test_sticky_actions_change_play():
    def frames(sticky_actions):
        env = AtariEnv("pong", sticky_actions=sticky_actions)
        env.reset(seed=0)
        return list(play(env, 60))

    assert frames(0.25) == frames(0.25) != frames(0)


@pytest.mark.slow
@pytest.mark.parametrize("game", ["qbert", "space_invaders", "pong", "seaquest"])
@pytest.mark.parametrize(("steps_before", "unpooled"), [(0, 0), (137, 0), (137, 1)])
def test_a_restored_game_goes_on_exactly(game, steps_before, unpooled):
    env, fresh = (AtariEnv(game, sticky_actions=0.25, max_episode_frames=900, unpooled_share=unpooled) for _ in "ab")
    env.reset(seed=1)
    list(play(env, steps_before))
    assert fresh.load_state_dict(env.state_dict()) is None
    assert list(play(fresh, 300, seed=1)) == list(play(env, 300, seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("game", ["qbert", "space_invaders", "jamesbond"])
def test_a_seeded_game_does_not_depend_on_earlier_ones(game):
    used, fresh = AtariEnv(game), AtariEnv(game)
    used.reset(seed=5)
    list(play(used, 200))
    assert np.array_equal(used.reset(seed=1)[0], fresh.reset(seed=1)[0])
    assert list(play(used, 200)) == list(play(fresh, 200))


def test_a_closed_environments_console_is_used_again_once_and_plays_like_a_new_one():
    def opening(env):
        return env.reset(seed=1)[0].tobytes(), list(play(env, 60))

    first = AtariEnv("breakout", mode=4)
    console, expected = first._ale, opening(first)
    first.close()
    first.close()
    other_mode, second, third = AtariEnv("breakout"), AtariEnv("breakout", mode=4), AtariEnv("breakout", mode=4)
    assert [env._ale is console for env in (other_mode, second, third)] == [False, True, False]
    assert opening(second) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "remembers"),
    [("breakout", False), ("qbert", False), ("phoenix", False), ("assault", True), ("hero", True)],
)
def test_games_from_stored_openings_equal_those_from_a_real_reset(monkeypatch, game, remembers):
    def games():
        env = AtariEnv(game, noop_max_frames=3, sticky_actions=0.25, max_episode_frames=200)
        return env, [env.reset(seed=0)[0].tobytes(), *play(env, 600), env.reset(seed=0)[0].tobytes(), *play(env, 60)]

    env, quick = games()
    assert env._remembers_games() == remembers and len(env._openings.known) >= (1 if remembers else 3)
    monkeypatch.setattr(AtariEnv, "_remembers_games", lambda _: True)
    monkeypatch.setattr(atari, "_openings", lambda *_: atari.Openings())
    monkeypatch.setattr(atari, "_MOST_OPENINGS", 0)
    assert quick == games()[1]


def test_an_action_out_of_range_is_refused():
    with pytest.raises(ValueError, match="action -1"):
        AtariEnv("pong").step(-1)


@pytest.mark.slow
def test_every_rom_plays_or_is_refused():
    refused = []
    for game in ale_py.roms.get_all_rom_ids():
        try:
            env = AtariEnv(game, fire_on_reset=True)
        except BadInput:
            refused.append(game)
            continue
        assert env.reset(seed=0)[0].shape == env.step(0)[0].shape == (84, 84)
    assert refused == ["combat", "joust", "maze_craze", "warlords"]


@pytest.mark.parametrize(
    ("spelling", "game", "sticky_actions"),
    [
        ("SpaceInvaders", "space_invaders", 0),
        ("Ms. Pac-Man", "ms_pacman", 0),
        ("Pac-Man", "pacman", 0),
        ("Q*bert", "qbert", 0),
        ("H.E.R.O.", "hero", 0),
        ("Yars' Revenge", "yars_revenge", 0),
        ("Montezuma's Revenge", "montezuma_revenge", 0),
        ("Up and Down", "up_n_down", 0),
        ("Robot Tank", "robotank", 0),
        ("James Bond 007", "jamesbond", 0),
        ("ALE/Pong-v5", "pong", 0.25),
        ("Pong-v0", "pong", 0.25),
        ("PongNoFrameskip-v4", "pong", 0),
    ],
)
def test_spellings(spelling, game, sticky_actions):
    assert (find_game(spelling), implied_sticky_actions(spelling)) == (game, sticky_actions)


def test_published_scores():
    assert human_normalized("space_invaders", 1000) == pytest.approx(0.5603, abs=5e-5)
    assert human_normalized("pacman", 1000) is None
    assert [find_game(game) for game in published_scores()] == list(published_scores()) and len(
        published_scores()
    ) == 57
