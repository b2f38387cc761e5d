"""Recording games as they are played. Each picture goes straight to the encoder, so memory stays flat."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import gymnasium
import numpy as np
from PIL import GifImagePlugin, Image, ImageChops

from rainbow.agent.policy import Policy
from rainbow.archive import check_destination, replacing
from rainbow.envs.pool import EnvPool
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput

# H.264 and VP8, each at a steady quality (crf). VP8 also needs a ceiling of bits a second, and telling to hurry.
_CODECS = {".mp4": ("libx264", {"crf": "18"}), ".webm": ("libvpx", {"crf": "10", "b": "4M", "deadline": "realtime"})}
# A later recording may replace a file with this mark. It lies in a part that players skip, and not in the metadata,
# which a user's edited copy would inherit.
_MARK = b"Recorded by rainbow evaluate"
_SKIPPED_HEADERS = {".webm": bytes([0xEC, 0x80 | len(_MARK)]), ".mp4": (8 + len(_MARK)).to_bytes(4) + b"free"}
_LEAST_HEIGHT = 400  # pixels, for legible labels and for codecs that halve the colour resolution
_PANEL_WIDTH, _LABEL_WIDTH, _AXIS_HEIGHT = 340, 150, 20
_PLAIN, _CHOSEN = (150, 150, 150), (255, 196, 60)


@contextmanager
def recording(
    path: Path, source: EnvSource, policy: Policy, distributions: bool
) -> Iterator[Callable[[EnvPool], None]]:
    """Gives a function that records a pool's first environment. The file appears once it is whole."""
    suffix = path.suffix.lower()
    if suffix not in (*_CODECS, ".gif"):
        raise BadInput(f"a video's name must end in .webm, .mp4 or .gif, not {path.name!r}")
    check_destination(path, _MARK)
    if distributions and not policy.header.network.is_categorical:
        raise BadInput("--distributions needs a distributional policy with atoms, and this one has none")
    frames_per_second = _frame_rate(source)
    with replacing(path) as partial, ExitStack() as writers:
        writer: _Gif | _Film | None = None

        def record(pool: EnvPool) -> None:
            nonlocal writer
            picture = np.asarray(pool.render(), np.uint8)
            if distributions or suffix != ".gif":
                zoom = -(-_LEAST_HEIGHT // len(picture))
                picture = picture.repeat(zoom, 0).repeat(zoom, 1)
            if distributions:
                picture = np.hstack([picture, _draw_returns(policy, pool.stacks[:1], len(picture))])
            if writer is None:
                kind = _Gif if suffix == ".gif" else _Film
                writer = kind(partial, picture, frames_per_second)
                writers.enter_context(closing(writer))
            writer.write(picture)

        yield record


def _frame_rate(source: EnvSource) -> float:
    """Also checks that the environment can draw itself."""
    with closing(source.make(render=True)) as env:
        env.reset(seed=0)
        try:
            picture = env.render()
        except (gymnasium.error.Error, NotImplementedError) as error:
            raise BadInput(f"{source.settings.task} cannot be drawn: {error or 'it has no render method'}") from error
        if np.ndim(picture) != 3:
            raise BadInput(f"{source.settings.task} cannot be drawn: it has no rgb_array render mode")
        return env.metadata.get("render_fps") or 30


def _draw_returns(policy: Policy, stack: np.ndarray, height: int) -> np.ndarray:
    """One row an action: its name, its Q-value and its distribution of returns. The best is highlighted."""
    names, support = policy.header.action_names, policy.network.support.cpu().numpy()
    probabilities = policy.distributions(stack)[0]
    values = probabilities @ support
    panel = np.zeros((height, _PANEL_WIDTH, 3), np.uint8)
    row_height = (height - _AXIS_HEIGHT) // len(names)
    edges = np.linspace(_LABEL_WIDTH, _PANEL_WIDTH - 8, len(support) + 1).astype(int).tolist()

    def label(text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
        cv2.putText(panel, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.35, colour)

    for action, name in enumerate(names):
        colour, floor = _CHOSEN if action == values.argmax() else _PLAIN, (action + 1) * row_height
        label(f"{name} {values[action]:.2f}", 6, floor, colour)
        for atom, share in enumerate(probabilities[action] / probabilities.max()):
            panel[floor - int(share * (row_height - 4)) - 1 : floor, edges[atom] : edges[atom + 1]] = colour
    label("discounted return", 6, height - 5, _PLAIN)
    label(f"{support[0]:g}", _LABEL_WIDTH, height - 5, _PLAIN)
    label(f"{support[-1]:g}", _PANEL_WIDTH - 28, height - 5, _PLAIN)
    return panel


class _Film:
    def __init__(self, path: Path, example: np.ndarray, frames_per_second: float) -> None:
        self._path = path
        self._height, self._width = (size // 2 * 2 for size in example.shape[:2])  # the codecs want even sizes
        self._file = av.open(str(path.absolute()), "w")  # FFmpeg would take a relative name with a colon for a URL
        codec, options = _CODECS[path.suffix.lower()]
        rate = Fraction(frames_per_second).limit_denominator(1000)
        # Naming the colour matrix that frames are converted with keeps a player from guessing another.
        stream = self._file.add_stream(codec, rate, options | {"colorspace": "smpte170m"})
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = self._height, self._width, "yuv420p"
        self._stream = stream

    def write(self, picture: np.ndarray) -> None:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[: self._height, : self._width]), "rgb24")
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode(None))  # the frames that the encoder still holds
        with self._path.open("ab") as file:
            file.write(_SKIPPED_HEADERS[self._path.suffix.lower()] + _MARK)


class _Gif:
    """Pillow's own `save` holds every frame until the end. This writes each one's changed part at once."""

    def __init__(self, path: Path, example: np.ndarray, frames_per_second: float) -> None:
        self._file = path.open("wb")
        self._milliseconds = max(20, 10 * round(100 / frames_per_second))  # browsers slow anything quicker down
        self._shown: Image.Image | None = None
        header, _ = GifImagePlugin.getheader(Image.fromarray(example).quantize(), info={"loop": 0})
        self._file.writelines(header)

    def write(self, picture: np.ndarray) -> None:
        image = Image.fromarray(picture)
        box = (0, 0, *image.size)
        if self._shown is not None:
            box = ImageChops.difference(image, self._shown).getbbox() or (0, 0, 1, 1)
        part = image.crop(box).quantize(dither=Image.Dither.NONE)
        self._file.writelines(
            GifImagePlugin.getdata(part, box[:2], duration=self._milliseconds, include_color_table=True)
        )
        self._shown = image

    def close(self) -> None:
        with self._file:
            self._file.write(b"!\xfe" + bytes([len(_MARK)]) + _MARK + b"\0;")  # a comment, and the trailer
