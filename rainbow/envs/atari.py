"""An Atari game as a Gymnasium environment, with the preprocessing of the DQN papers."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import ale_py
import gymnasium
import numpy as np

from rainbow.envs.screens import FRAME_SHAPE, GreyScreen, Preprocessor
from rainbow.settings.config import ATARI_ACTION_REPEAT, EnvSettings
from rainbow.settings.games import find_game, implied_sticky_actions, rom_path

_NOOP, _FIRE = ale_py.Action.NOOP, ale_py.Action.FIRE
_TRIAL_RESETS, _RAM_BYTES = 8, 128
_MOST_OPENINGS = 256


class Opening(NamedTuple):
    """A game after its reset and its no-ops."""

    console: ale_py.ALEState
    frame: np.ndarray


@dataclass
class Openings:
    """Those of one game, by their actions. Playing one costs about 20 steps, and all other games would wait for it."""

    known: dict[tuple[ale_py.Action, ...], Opening] = field(default_factory=dict)
    game_remembers: bool | None = None  # whether a reset keeps something of the game before; None until it is tried


@lru_cache(maxsize=4)
def _openings(game: str, mode: int, difficulty: int, preprocessing: str) -> Openings:
    return Openings()


@lru_cache(maxsize=4)
def spare_consoles(game: str, mode: int, difficulty: int) -> list[tuple[ale_py.ALEInterface, ale_py.ALEState]]:
    """Those of closed environments, each with its state at power-on. Loading a ROM costs hundreds of steps."""
    return []


class AtariEnv(gymnasium.Env[np.ndarray, int]):
    """One episode is one whole game, with raw rewards. An observation is one uint8 frame, [84, 84].

    `terminated` is game over and `truncated` is the frame cap. `info` has `life_lost`, `lives` and `episode_frames`.
    A frame pools a step's last two screens, except in the `unpooled_share` of the games, where it is the last alone.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012 (Gymnasium's attribute)

    def __init__(
        self,
        game: str,
        *,
        sticky_actions: float | None = None,
        noop_max_frames: int = EnvSettings.noop_max_frames,
        max_episode_frames: int = EnvSettings.max_episode_frames,
        fire_on_reset: bool = False,
        preprocessing: str = "standard",
        mode: int = EnvSettings.mode,
        difficulty: int = EnvSettings.difficulty,
        full_action_space: bool = False,
        unpooled_share: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self._sticky_actions = implied_sticky_actions(game) if sticky_actions is None else sticky_actions
        if not 0 <= self._sticky_actions < 1 or min(noop_max_frames, max_episode_frames) < 1:
            raise ValueError("sticky_actions must be in [0, 1), and noop_max_frames and max_episode_frames at least 1")
        if preprocessing not in ("standard", "kaixhin"):
            raise ValueError(f"preprocessing must be standard or kaixhin, not {preprocessing!r}")
        self.render_mode = render_mode
        self._noop_max_frames = noop_max_frames
        self._max_episode_frames = max_episode_frames
        self._preprocess = Preprocessor(preprocessing)
        self._unpooled_share, self._pools = unpooled_share, True

        self._spares = spare_consoles(find_game(game), mode, difficulty)
        if self._spares:
            self._ale, self._powered_on = self._spares.pop()
            self._ale.restoreState(self._powered_on)
        else:
            self._power_on(game, mode, difficulty)

        self._openings = _openings(find_game(game), mode, difficulty, preprocessing)
        self._actions = self._ale.getLegalActionSet() if full_action_space else self._ale.getMinimalActionSet()
        self._fire_on_reset = fire_on_reset and _FIRE in self._ale.getMinimalActionSet()
        self._screen, self._earlier_screen = GreyScreen(self._ale), GreyScreen(self._ale)
        self._earlier_colours: np.ndarray | int = 0
        self._held_action = _NOOP
        self._lives = 0
        self._episode_frames = 0
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 255, FRAME_SHAPE, np.uint8)

    @property
    def action_names(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        noops = int(self.np_random.integers(1, self._noop_max_frames + 1))
        actions = (_NOOP,) * noops + (_FIRE,) * (ATARI_ACTION_REPEAT * self._fire_on_reset)
        if seed is None and self._remembers_games():
            frame = self._play_opening(actions)
        else:  # a seeded game must not depend on earlier ones
            frame = self._open_from_power_on(actions)
        self._pools = not self._unpooled_share or self.np_random.random() >= self._unpooled_share
        self._held_action = actions[-1]
        self._episode_frames = len(actions)
        self._lives = self._ale.lives()  # only now: some games hand out lives during the no-ops
        return frame, self._info(life_lost=False)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self._actions):
            raise ValueError(f"action {action} is not one of this game's {len(self._actions)}")
        repeats = max(1, min(ATARI_ACTION_REPEAT, self._max_episode_frames - self._episode_frames))
        reward, terminated, earlier = 0, False, None
        for repeat in range(repeats):
            if repeat == repeats - 1 and repeat > 0 and self._pools:
                earlier = self._earlier_screen.read()
                if self.render_mode:
                    self._earlier_colours = self._ale.getScreenRGB()
            if not self._sticky_actions or self.np_random.random() >= self._sticky_actions:
                self._held_action = self._actions[action]
            reward += self._ale.act(self._held_action)
            self._episode_frames += 1
            if terminated := self._ale.game_over(with_truncation=False):
                break
        truncated = not terminated and self._episode_frames >= self._max_episode_frames
        lives_before, self._lives = self._lives, self._ale.lives()
        return self._observe(earlier), float(reward), terminated, truncated, self._info(self._lives < lives_before)

    def render(self) -> Any:
        """The colour screen, pooled like the observation, so that flickering shots show."""
        return np.maximum(self._ale.getScreenRGB(), self._earlier_colours) if self.render_mode == "rgb_array" else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "ale_version": ale_py.__version__,
            "emulator": np.frombuffer(self._ale.cloneState(include_rng=True).serialize(), np.uint8),
            "generator": self.np_random.bit_generator.state,
            "held_action": self._held_action.value,
            "lives": self._lives,
            "episode_frames": self._episode_frames,
            "pools": self._pools,
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved game, or return the reason why that is not possible."""
        if state["ale_version"] != ale_py.__version__:
            return f"they were saved by ale-py {state['ale_version']}, and this is {ale_py.__version__}"
        self._ale.restoreState(ale_py.ALEState(state["emulator"].tobytes()))
        self.np_random.bit_generator.state = state["generator"]
        self._held_action = ale_py.Action(state["held_action"])
        self._lives = state["lives"]
        self._episode_frames = state["episode_frames"]
        self._pools = state.get("pools", True)
        return None

    def close(self) -> None:
        if hasattr(self, "_ale"):  # it may be closed twice
            self._spares.append((self._ale, self._powered_on))
            del self._ale

    def _power_on(self, game: str, mode: int, difficulty: int) -> None:
        self._ale = ale_py.ALEInterface()
        self._ale.setInt("random_seed", 0)
        # Stickiness is applied here, because ALE's snapshots leave out the action that it would repeat.
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(rom_path(find_game(game)))
        if (mode, difficulty) != (EnvSettings.mode, EnvSettings.difficulty):
            self._choose_flavour(game, mode, difficulty)
        self._ale.act(_NOOP)  # snapshots are exact only once a frame has been played
        self._powered_on = self._ale.cloneState(include_rng=True)

    def _open_from_power_on(self, actions: tuple[ale_py.Action, ...]) -> np.ndarray:
        known = self._openings.known
        if actions in known and not self.render_mode:  # a snapshot has no screen
            self._ale.restoreState(known[actions].console)
            return known[actions].frame.copy()
        self._ale.restoreState(self._powered_on)
        frame = self._play_opening(actions)
        if len(known) < _MOST_OPENINGS:
            known[actions] = Opening(self._ale.cloneState(include_rng=True), frame.copy())
        return frame

    def _play_opening(self, actions: tuple[ale_py.Action, ...]) -> np.ndarray:
        self._ale.reset_game()
        for action in actions:
            if self._ale.game_over():
                self._ale.reset_game()
            self._ale.act(action)
        return self._observe(earlier=None)

    def _remembers_games(self) -> bool:
        """Some games keep a part of the console's RAM through a reset, or seed themselves from its timer."""
        if self._openings.game_remembers is None:
            now, outcomes = self._ale.cloneState(include_rng=True), set()
            self._ale.restoreState(self._powered_on)
            generator = np.random.default_rng(0)
            for contents in [b"", *(generator.bytes(_RAM_BYTES) for _ in range(_TRIAL_RESETS))]:
                for address, value in enumerate(contents):
                    self._ale.setRAM(address, value)
                self._ale.reset_game()
                outcomes.add(self._ale.getRAM().tobytes() + self._ale.getScreen().tobytes())
            self._ale.restoreState(now)
            self._openings.game_remembers = len(outcomes) > 1
        return self._openings.game_remembers

    def _choose_flavour(self, game: str, mode: int, difficulty: int) -> None:
        modes, difficulties = self._ale.getAvailableModes(), self._ale.getAvailableDifficulties()
        if mode not in (EnvSettings.mode, *modes) or difficulty not in difficulties:
            raise ValueError(f"{game} has the modes {modes} and the difficulties {difficulties}")
        if mode != EnvSettings.mode:
            self._ale.setMode(mode)
        self._ale.setDifficulty(difficulty)
        self._ale.reset_game()

    def _observe(self, earlier: np.ndarray | None) -> np.ndarray:
        if earlier is None:
            self._earlier_colours = 0
        return self._preprocess(self._screen.read(), earlier)

    def _info(self, life_lost: bool) -> dict[str, Any]:
        return {"life_lost": life_lost, "lives": self._lives, "episode_frames": self._episode_frames}
