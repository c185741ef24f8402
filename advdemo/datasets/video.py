"""Read videos frame by frame, and write H.264 clips."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice, repeat
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation
from PIL import Image

from advdemo.errors import InputError, format_value
from advdemo.imaging.cicp import build_srgb_lut, parse_cicp

MAX_FRAMES = 3600
MAX_FRAME_SIDE = 4096
DEFAULT_FRAME_RATE = Fraction(25)
# FFmpeg also reads playlists, which would have it open other files and addresses.
_ALLOWED_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,ogg,flv,asf"
_DURATION_TOLERANCE_SECONDS = 0.5
# A header can understate the frame size, so the decoder checks it before it allocates a frame.
_DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_SIDE**2)}
# swscale's default path is up to 3 levels too dark, which an HDR transfer function amplifies.
_ACCURATE_SCALING = (
    Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)
_CLIP_TIME_BASE = Fraction(1, 90_000)


def _build_corruption_error(path: Path) -> InputError:
    return InputError(
        f"{format_value(path.name)} is truncated or damaged; save or download it again."
    )


def _check_frame_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_FRAME_SIDE:
        raise InputError(
            f"{format_value(path.name)} has {width}×{height} frames, larger than 4K "
            f"({MAX_FRAME_SIDE} pixels a side); save a smaller copy."
        )


@contextmanager
def _open_container(path: Path) -> Iterator[InputContainer]:
    """Open a file that has a video stream. FFmpeg's errors are raised as InputError."""
    options = {"format_whitelist": _ALLOWED_CONTAINERS, **_DECODER_OPTIONS}
    try:
        container = av.open(f"file:{path}", options=options)
    except av.FFmpegError:
        raise InputError(
            f"{format_value(path.name)} is not a readable image or video; "
            "pass a complete JPEG, PNG, MP4, MOV, WebM or AVI."
        ) from None
    with container:
        if not container.streams.video or not container.streams.video[0].codec_context:
            raise InputError(f"{format_value(path.name)} has no video stream; pass another file.")
        try:
            yield container
        except av.FFmpegError:
            raise _build_corruption_error(path) from None


def _decode_frames(path: Path, container: InputContainer) -> Iterator[av.VideoFrame]:
    """Yield the first video stream's frames. Raises InputError at a corrupt or oversized one."""
    stream = container.streams.video[0]
    stream.codec_context.options = dict(_DECODER_OPTIONS)
    try:
        for frame in container.decode(stream):
            if frame.is_corrupt:
                raise _build_corruption_error(path)
            _check_frame_size(path, frame.width, frame.height)
            yield frame
    except av.FFmpegError:
        # Decoders return the same error codes for both causes.
        raise InputError(
            f"{format_value(path.name)} is truncated or damaged, or has a frame larger than 4K "
            f"({MAX_FRAME_SIDE} pixels a side); save it again, or save a smaller copy."
        ) from None


def _convert_frame(frame: av.VideoFrame, width: int) -> Image.Image:
    """Return the frame as an sRGB image, scaled to `width`."""
    if cicp := parse_cicp(frame.color_primaries, frame.color_trc):
        image = frame.to_image(width=width, interpolation=_ACCURATE_SCALING)
        return image.filter(build_srgb_lut(cicp))
    return frame.to_image(width=width)


def _apply_display_matrix(image: Image.Image, frame: av.VideoFrame) -> Image.Image:
    """Return `image` flipped and rotated as the frame's metadata specifies."""
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        # `frame.rotation` is the angle of the x axis, so a reflection inverts the y axis.
        if a * d < b * c:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True)


@dataclass(frozen=True)
class Video:
    path: Path
    frame_count: int
    start_seconds: float
    end_seconds: float

    @classmethod
    def open(cls, path: Path) -> Self:
        """Return the Video at `path`, validated from its header and packets without decoding.

        Raises InputError if it is unreadable or truncated, or exceeds MAX_FRAMES or MAX_FRAME_SIDE.
        """
        with _open_container(path) as container:
            stream = container.streams.video[0]
            _check_frame_size(path, stream.codec_context.width, stream.codec_context.height)
            frame_count = 0
            end = 0.0
            timestamps = []
            for packet in container.demux():
                is_frame = packet.stream is stream and packet.size and not packet.is_discard
                if packet.pts is not None and packet.time_base:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                    if is_frame:
                        timestamps.append(float(packet.pts * packet.time_base))
                if is_frame:
                    frame_count += 1
                if frame_count > MAX_FRAMES:
                    raise InputError(
                        f"{format_value(path.name)} has more than {MAX_FRAMES:,} frames; "
                        "pass a shorter video."
                    )
            interval = 1 / float(stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE)
            start = (container.start_time or 0) / av.time_base
            declared_end = (container.duration or 0) / av.time_base
            if container.format.name == "avi":
                # FFmpeg shortens such a file's duration to fit its size, but not its frame count.
                declared_end = stream.frames * interval
                end = max(end, frame_count * interval)
            # A packet need not state its duration, and at a variable rate the last can be long.
            longest_interval = float(np.diff(sorted(timestamps)).max(initial=interval))
            if (
                not frame_count
                or end < declared_end - _DURATION_TOLERANCE_SECONDS - longest_interval
            ):
                raise _build_corruption_error(path)
            end = max(end, declared_end)
            if end <= start:
                end = start + frame_count * interval
            return cls(path, frame_count, start_seconds=start, end_seconds=end)

    @property
    def frame_rate(self) -> Fraction:
        """The mean number of frames per second. A variable-rate file's header may claim 1,000."""
        rate = self.frame_count / (self.end_seconds - self.start_seconds)
        return Fraction(min(max(rate, 0.001), 1000)).limit_denominator(1001)

    def iterate_frames(self) -> Iterator[Image.Image]:
        """Yield the frames as a player shows them: upright, in sRGB and with square pixels."""
        with _open_container(self.path) as container:
            aspect_ratio = container.streams.video[0].sample_aspect_ratio or 1
            for frame in _decode_frames(self.path, container):
                width = min(max(1, round(frame.width * aspect_ratio)), 2 * MAX_FRAME_SIDE)
                yield _apply_display_matrix(_convert_frame(frame, width), frame)

    def read_frame_durations(self) -> Iterator[float]:
        """Yield the seconds for which each frame is displayed.

        It decodes the video, since packets and frames need not correspond one to one.
        """
        with _open_container(self.path) as container:
            times: Iterable[float | None]
            times = (frame.time for frame in _decode_frames(self.path, container))
            if container.format.name == "avi":
                # AVI stores no presentation times, and FFmpeg assigns them in decoding order.
                times = sorted(times, key=lambda time: time or 0)
            start = self.start_seconds
            for end in chain(islice(times, 1, None), [self.end_seconds]):
                duration = float(1 / self.frame_rate) if end is None or end < start else end - start
                yield duration
                start = start + duration if end is None else end


@contextmanager
def open_video_writer(
    file: BinaryIO, rate: Fraction, crf: int = 20, durations: Iterable[float] = ()
) -> Iterator[Callable[[Image.Image], None]]:
    """Yield a function that appends a frame to an H.264 MP4, at the size of the first frame.

    `crf` is x264's constant rate factor: lower is better quality.
    `durations` are the frames' display times in seconds; frames beyond them last 1 / `rate`.
    """
    remaining_durations = chain(durations, repeat(float(1 / rate)))
    ticks_by_pts: dict[int | None, int] = {}
    next_pts = 0
    with av.open(file, "w", format="mp4") as container:
        # With B-frames, MP4 derives a wrong total duration from variable frame times.
        options = {"crf": str(crf), "preset": "veryfast", "bf": "0"}
        stream = container.add_stream("libx264", rate, options)
        stream.codec_context.time_base = _CLIP_TIME_BASE

        def encode_frame(frame: av.VideoFrame | None) -> None:
            """Encode and write `frame`. None flushes the encoder."""
            for packet in stream.encode(frame):
                packet.duration = ticks_by_pts.pop(packet.pts)
                container.mux(packet)

        def append_image(image: Image.Image) -> None:
            nonlocal next_pts
            if not (codec := stream.codec_context).is_open:
                codec.width, codec.height = (side + side % 2 for side in image.size)
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = next_pts, _CLIP_TIME_BASE
            ticks_by_pts[next_pts] = max(1, round(next(remaining_durations) / _CLIP_TIME_BASE))
            next_pts += ticks_by_pts[next_pts]
            encode_frame(frame)

        yield append_image
        encode_frame(None)
