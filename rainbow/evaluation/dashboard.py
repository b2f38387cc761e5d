"""An episode's screen, with what the agent makes of it drawn beside it."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np
import torch

from rainbow.agent.nets.inputs import unpack
from rainbow.agent.policy import Policy
from rainbow.envs.stacks import StackedPool
from rainbow.runs.scoring import score_text

Colour = tuple[int, int, int]
PLAIN, CHOSEN, _FAINT, _HEAT = (170, 170, 170), (255, 196, 60), (90, 90, 90), (255, 40, 200)
_LEAST_HEIGHT = 400  # pixels, for legible labels and for codecs that halve the colour resolution
_WIDTH, _MARGIN, _BARS_LEFT = 340, 8, 170
_HEADER_HEIGHT, _AXIS_HEIGHT, _CURVE_HEIGHT = 46, 18, 92
_MOST_ACTIONS = 18  # of more, the best are shown
_CURVE_STEPS = 300
_BINS = 27  # that quantiles are counted in


class Histograms(NamedTuple):
    """Each action's distribution of returns."""

    chances: np.ndarray  # [actions, bars]
    low: float
    high: float


class Moment(NamedTuple):
    """The agent's view of one step."""

    screen: np.ndarray
    stack: np.ndarray  # [1, history, *frame_shape]
    score: float
    q_values: np.ndarray  # −∞ where a mask forbids the action
    histograms: Histograms | None


class Dashboard:
    """Call `observe` once a step, and `draw` as often as needed."""

    _moment: Moment

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._values: deque[float] = deque(maxlen=_CURVE_STEPS)
        self._extremes: deque[tuple[float, float]] = deque(maxlen=_CURVE_STEPS)  # of each step's quantiles

    def observe(self, pool: StackedPool) -> None:
        """Of the pool's first environment."""
        network, stack = self._policy.network, pool.stacks[:1].copy()
        outputs = self._policy.outputs(stack)[0]
        q_values, allowed = network.q_values(outputs).detach().cpu().numpy(), network.layout.allowed(stack[0])
        q_values = q_values if allowed is None else np.where(allowed, q_values, -np.inf)
        if (score := pool.score_so_far) is None:
            self._values.clear()
            self._extremes.clear()
        self._values.append(q_values.max().item())
        self._moment = Moment(enlarged(pool.render()), stack, score or 0.0, q_values, self._histograms(outputs))

    def draw(self, saliency: bool = False) -> np.ndarray:
        """uint8 [height, width, 3]"""
        moment = self._moment
        panel = np.zeros((len(moment.screen), _WIDTH, 3), np.uint8)
        write(panel, f"score {score_text(moment.score)}", _MARGIN, 22, CHOSEN, size=0.6)
        write(panel, f"after {self._policy.header.step:,} steps of training", _MARGIN, 39, PLAIN)
        self._draw_actions(panel[_HEADER_HEIGHT:-_CURVE_HEIGHT])
        _draw_values(panel[-_CURVE_HEIGHT:], np.array(self._values))
        return np.hstack([self._with_saliency() if saliency else moment.screen, panel])

    def _histograms(self, outputs: torch.Tensor) -> Histograms | None:
        """Quantiles have no fixed range. Theirs is that of the recent steps, so that it holds fairly still."""
        network = self._policy.network
        if network.settings.is_categorical:
            return Histograms(outputs.softmax(-1).cpu().numpy(), *network.support[[0, -1]].tolist())
        if not network.settings.has_quantiles:
            return None
        quantiles = network.as_returns(outputs).cpu().numpy()
        self._extremes.append((quantiles.min().item(), quantiles.max().item()))
        edges = np.histogram_bin_edges(self._extremes, _BINS)
        return Histograms(np.array([np.histogram(each, edges)[0] / len(each) for each in quantiles]), *edges[[0, -1]])

    def _draw_actions(self, area: np.ndarray) -> None:
        """One row an action: its name, its Q-value and its distribution of returns. The best is highlighted."""
        q_values, histograms = self._moment.q_values, self._moment.histograms
        shown = np.sort(np.argsort(-q_values, kind="stable")[:_MOST_ACTIONS])
        row_height = (len(area) - _AXIS_HEIGHT) // len(shown)
        for row, action in enumerate(shown):
            is_allowed, floor = np.isfinite(q_values[action]), (row + 1) * row_height
            colour = CHOSEN if action == q_values.argmax() else PLAIN if is_allowed else _FAINT
            write(area, self._policy.header.action_names[action][:13], _MARGIN, floor - 1, colour)
            write(area, f"{q_values[action]:.4g}" if is_allowed else "masked", _BARS_LEFT - 58, floor - 1, colour)
            if histograms and is_allowed:
                chances = histograms.chances[action]
                edges = np.linspace(_BARS_LEFT, _WIDTH - _MARGIN, len(chances) + 1).astype(int)
                for bar, share in enumerate(chances / chances.max()):
                    area[floor - int(share * (row_height - 4)) - 1 : floor, edges[bar] : edges[bar + 1]] = colour
        write(area, "action", _MARGIN, len(area) - 4, _FAINT)
        write(area, "Q-value", _BARS_LEFT - 58, len(area) - 4, _FAINT)
        if histograms:
            write(area, f"returns, {histograms.low:.3g} to {histograms.high:.3g}", _BARS_LEFT, len(area) - 4, _FAINT)

    def _with_saliency(self) -> np.ndarray:
        """Over an Atari screen. Another environment's observation is not its picture, so there it is an inset."""
        screen = self._moment.screen.copy()
        if (heat := saliency_map(self._policy, self._moment.stack, self._moment.q_values.argmax().item())) is None:
            write(screen, "no image or grid to show saliency on", _MARGIN, 16, _HEAT)
        elif self._policy.header.env.game:
            heat = cv2.resize(cv2.GaussianBlur(heat, (0, 0), 1.5), screen.shape[1::-1])
            shares = (0.85 * (heat / (heat.max() or 1)) ** 2)[..., None]
            screen[:] = screen * (1 - shares) + shares * _HEAT
        else:
            side = min(screen.shape[:2]) // 3
            heat = cv2.resize(heat / (heat.max() or 1), (side, side), interpolation=cv2.INTER_NEAREST)
            screen[:side, :side] = heat[..., None] * _HEAT
        return screen


def saliency_map(policy: Policy, stack: np.ndarray, action: int) -> np.ndarray | None:
    """[height, width]: the size of the gradient of Q(s, a) − meanₐ Q(s, a) at each place of the first image or grid."""
    network = policy.network
    places = [index for index, each in enumerate(network.layout.inputs) if each.kind != "vector"]
    if not places:
        return None
    inputs = network.scale_unpacked(unpack(network.layout, torch.from_numpy(stack).to(policy.device)))
    planes = (list(inputs.values()) if isinstance(inputs, dict) else [inputs])[places[0]].requires_grad_()
    with torch.enable_grad():
        q_values = network.q_values(network.head(network.torso(inputs)))[0]
        (gradient,) = torch.autograd.grad(q_values[action] - q_values.mean(), planes)
    return gradient[0].abs().sum(0).cpu().numpy()


def enlarged(screen: np.ndarray) -> np.ndarray:
    zoom = -(-_LEAST_HEIGHT // len(screen))
    return screen.repeat(zoom, 0).repeat(zoom, 1)


def write(picture: np.ndarray, text: str, x: int, y: int, colour: Colour, size: float = 0.38) -> None:
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def _draw_values(area: np.ndarray, values: np.ndarray) -> None:
    low, high, top, bottom = values.min(), values.max(), 26, len(area) - _MARGIN
    write(area, f"value over the last {_CURVE_STEPS} steps: {low:.3g} to {high:.3g}", _MARGIN, 18, PLAIN)
    xs = _MARGIN + np.arange(len(values)) * (_WIDTH - 2 * _MARGIN) / _CURVE_STEPS
    ys = bottom - (values - low) / (high - low or 1) * (bottom - top)
    cv2.polylines(area, [np.stack([xs, ys], 1).astype(np.int32)], False, CHOSEN, 1, cv2.LINE_AA)
