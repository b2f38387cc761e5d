"""Recording episodes as they are played. Each picture goes straight to the encoder, so memory stays flat."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

import gymnasium
import numpy as np
from PIL import GifImagePlugin, Image

from rainbow.agent.policy import Policy
from rainbow.archive import check_destination, replacing
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.errors import BadInput
from rainbow.evaluation.dashboard import Dashboard, enlarged

# H.264 and VP8, each at a steady quality (crf). VP8 also needs a ceiling of bits a second, and telling to hurry.
_CODECS = {".mp4": ("libx264", {"crf": "18"}), ".webm": ("libvpx", {"crf": "10", "b": "4M", "deadline": "realtime"})}
# A later recording may replace a file with this mark. It lies in a part that players skip, and not in the metadata,
# which a user's edited copy would inherit.
_MARK = b"Recorded by rainbow evaluate"
_CLEAR = 255  # the colour of a GIF's frame that lets the frame before show through
_SKIPPED_HEADERS = {".webm": bytes([0xEC, 0x80 | len(_MARK)]), ".mp4": (8 + len(_MARK)).to_bytes(4) + b"free"}


@contextmanager
def recording(
    path: Path, source: EnvSource, policy: Policy, distributions: bool
) -> Iterator[Callable[[StackedPool], None]]:
    """Gives a function that records a pool's first environment. The file appears once it is whole."""
    suffix = path.suffix.lower()
    if suffix not in (*_CODECS, ".gif"):
        raise BadInput(f"a video's name must end in .webm, .mp4 or .gif, not {path.name!r}")
    check_destination(path, _MARK)
    frames_per_second, dashboard = frame_rate(source), Dashboard(policy)
    with replacing(path) as partial, ExitStack() as writers:
        writer: _Gif | _Film | None = None

        def record(pool: StackedPool) -> None:
            nonlocal writer
            if distributions:
                dashboard.observe(pool)
                picture = dashboard.draw()
            else:
                picture = pool.render() if suffix == ".gif" else enlarged(pool.render())
            if writer is None:
                kind = _Gif if suffix == ".gif" else _Film
                writer = kind(partial, picture, frames_per_second)
                writers.enter_context(closing(writer))
            writer.write(picture)

        yield record


def frame_rate(source: EnvSource) -> float:
    """Also checks that the environment can draw itself."""
    with closing(source.make(render=True)) as env:
        env.reset(seed=0)
        try:
            picture = env.render()
        except (gymnasium.error.Error, NotImplementedError) as error:
            raise BadInput(f"{source.settings.task} cannot be drawn: {error or 'it has no render method'}") from error
        if np.ndim(picture) not in (2, 3):
            raise BadInput(f"{source.settings.task} cannot be drawn: it has no rgb_array render mode")
        return env.metadata.get("render_fps") or 30


class _Film:
    def __init__(self, path: Path, example: np.ndarray, frames_per_second: float) -> None:
        self._path = path
        self._height, self._width = (size // 2 * 2 for size in example.shape[:2])  # the codecs want even sizes
        import av

        self._file = av.open(str(path.absolute()), "w")  # FFmpeg would take a relative name with a colon for a URL
        codec, options = _CODECS[path.suffix.lower()]
        rate = Fraction(frames_per_second).limit_denominator(1000)
        # Naming the colour matrix that frames are converted with keeps a player from guessing another.
        stream = self._file.add_stream(codec, rate, options | {"colorspace": "smpte170m"})
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = self._height, self._width, "yuv420p"
        self._stream = stream

    def write(self, picture: np.ndarray) -> None:
        import av

        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[: self._height, : self._width]), "rgb24")
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode(None))  # the frames that the encoder still holds
        with self._path.open("ab") as file:
            file.write(_SKIPPED_HEADERS[self._path.suffix.lower()] + _MARK)


class _Gif:
    """Pillow's own `save` holds every frame until the end. This writes each one's changed pixels at once."""

    def __init__(self, path: Path, example: np.ndarray, frames_per_second: float) -> None:
        self._file = path.open("wb")
        self._milliseconds = max(20, 10 * round(100 / frames_per_second))  # browsers slow anything quicker down
        self._shown = ~example  # so that every pixel of the first frame has changed
        header, _ = GifImagePlugin.getheader(Image.fromarray(example).quantize(), info={"loop": 0})
        self._file.writelines(header)

    def write(self, picture: np.ndarray) -> None:
        changed = (picture != self._shown).any(2)
        box = Image.fromarray(changed).getbbox() or (0, 0, 1, 1)
        part = Image.fromarray(picture * changed[..., None]).crop(box).quantize(_CLEAR, dither=Image.Dither.NONE)
        part.putpalette(bytes(part.getpalette() or ()).ljust(3 * 256, b"\0"))
        part.paste(_CLEAR, mask=Image.fromarray(~changed).crop(box))
        settings = {"duration": self._milliseconds, "include_color_table": True, "transparency": _CLEAR, "disposal": 1}
        self._file.writelines(GifImagePlugin.getdata(part, box[:2], **settings))
        self._shown = picture.copy()

    def close(self) -> None:
        with self._file:
            self._file.write(b"!\xfe" + bytes([len(_MARK)]) + _MARK + b"\0;")  # a comment, and the trailer
