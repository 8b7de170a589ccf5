"""Reading video: every frame that can be decoded, upright, at its time."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rafpn.media.depth import to_8_bits

USUAL_RATE = Fraction(30)  # frames a second, where a video states none
MOST_REORDERING = 1  # seconds. A clock that steps back further has started again.
LENIENT_PYAV = 19  # the first to pass over tags that are not UTF-8 unasked. Python 3.10 has none so new.
JOIN_PACKETS = 3  # where two transport streams are joined, FFmpeg flags a packet this close before the key frame


@dataclass(frozen=True)
class Timing:
    """When a frame is shown, in ticks since the video's start, and in what shape."""

    ticks: int
    time_base: Fraction
    rate: Fraction  # the video's average frames per second
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height

    @property
    def seconds(self) -> float:
        return float(self.ticks * self.time_base)


def open_container(source: str, **settings: Any) -> Any:
    """For reading, whatever the encoding of its tags."""
    import av

    if int(av.__version__.partition(".")[0]) < LENIENT_PYAV:
        settings["metadata_errors"] = "ignore"
    return av.open(source, **settings)


class VideoReader:
    """Yields every `frame_step`th frame as BGR. It reads past damage, and `damage` then says what was lost."""

    def __init__(self, file: Path, frame_step: int = 1) -> None:
        self.file = file
        self.frame_step = frame_step
        self.expected = 0  # frames, as the file states them
        self.read = 0
        self.damage: str | None = None

    def __iter__(self) -> Iterator[tuple[np.ndarray, Timing]]:
        import av

        try:
            with open_container(str(self.file)) as container:
                if main_stream(container) is None:
                    self.damage = f"{self.file} holds no video in a known codec"
                    return
                decoder = Decoder(container, self.frame_step)
                self.expected = decoder.stated_frames
                try:
                    for frame in decoder:
                        self.expected = self.expected and max(self.expected, decoder.count)
                        yield frame
                finally:
                    self.read = decoder.count
                is_whole = self.read > 0 and not decoder.met_damage and not decoder.ended_early
        except av.FFmpegError:
            is_whole = False
        if not is_whole:
            total = f"{self.expected:,}" if self.expected else "an unknown number of"
            self.damage = f"{self.file} is truncated or damaged: read {self.read:,} of {total} frames"


class Decoder:
    """Yields every `frame_step`th frame of an open PyAV container's main video stream."""

    def __init__(self, container: Any, frame_step: int) -> None:
        import av

        self._container = container
        self._frame_step = frame_step
        self._stream = stream = main_stream(container)
        # With `err_detect=explode`, a threaded decoder stays stuck after an error. Its frames' flags tell of damage.
        stream.codec_context.thread_type = "AUTO"
        self._rate = Fraction(stream.average_rate or stream.guessed_rate or USUAL_RATE)
        self._start = (stream.start_time or 0) * stream.time_base
        self._may_be_joined = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._packets = 0
        self._flagged_packets: list[int] = []
        self._end = Fraction(0)  # of the latest packet, in seconds
        self._has_failed = False
        self.count = 0  # of the frames decoded so far

        # Where the video should end, in seconds, and how much sooner it may.
        if container.format.name == "avi":  # FFmpeg shortens the stated duration of a truncated AVI
            duration = stream.frames / self._rate
            self._earliest_end = self._start + duration - 1.5 / self._rate
        elif stream.duration:
            duration = stream.duration * stream.time_base
            self._earliest_end = self._start + duration - 1.5 / self._rate
        else:  # the container's duration counts from zero, and covers the sound too
            duration = Fraction(container.duration or 0, av.time_base)
            self._earliest_end = duration - 0.25
        self.stated_frames: int = stream.frames or round(duration * self._rate)

    @property
    def met_damage(self) -> bool:
        return self._has_failed or bool(self._flagged_packets)

    @property
    def ended_early(self) -> bool:
        has_every_packet = 0 < self._stream.frames <= self._packets
        return not has_every_packet and self._end < self._earliest_end

    def __iter__(self) -> Iterator[tuple[np.ndarray, Timing]]:
        time_base = Fraction(self._stream.time_base)
        frame_ticks = max(round(1 / self._rate / time_base), 1)
        most_reordering = 0 if self._may_be_joined else MOST_REORDERING / time_base
        offset = -(self._stream.start_time or 0)
        ticks = -1
        for frame in self._decoded_frames():
            stated = round(self.count / self._rate / time_base) if frame.pts is None else frame.pts + offset
            if self.count and stated < ticks - most_reordering:  # the next of several joined recordings
                offset += ticks + frame_ticks - stated
                stated = ticks + frame_ticks
            ticks = max(stated, ticks + 1)
            self.count += 1
            if self.count % self._frame_step == 0:
                quarter_turns = round(frame.rotation / 90)
                upright = np.ascontiguousarray(np.rot90(self._to_bgr(frame), quarter_turns))
                aspect = Fraction(self._stream.sample_aspect_ratio or 1)
                aspect = 1 / aspect if quarter_turns % 2 else aspect
                yield upright, Timing(ticks, time_base, self._rate / self._frame_step, aspect)

    def _decoded_frames(self) -> Iterator[Any]:
        import av

        has_key_frame = False
        for packet in self._video_packets():
            has_key_frame |= packet.is_keyframe
            try:
                frames = packet.decode()
            except av.FFmpegError:
                # A recording of a broadcast starts between key frames. Nothing is lost that it ever had.
                self._has_failed |= has_key_frame or not self._may_be_joined
                continue
            for frame in frames:
                self._has_failed |= frame.is_corrupt
                yield frame

    def _video_packets(self) -> Iterator[Any]:
        stream = self._stream
        for packet in self._container.demux(stream if stream.duration else list(self._container.streams)):
            shown = packet.dts if packet.pts is None else packet.pts
            if shown is not None:
                self._end = max(self._end, (shown + (packet.duration or 0)) * packet.time_base)
            if packet.stream is not stream:
                continue
            self._packets += packet.size > 0
            if packet.is_corrupt:
                self._flagged_packets.append(self._packets)
            if self._may_be_joined and packet.is_keyframe:
                while self._flagged_packets and self._flagged_packets[-1] >= self._packets - JOIN_PACKETS:
                    self._flagged_packets.pop()
            yield packet

    def _to_bgr(self, frame: Any) -> np.ndarray:
        if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:  # a thermal camera's counts
            counts = self._reformatter.reformat(frame, format="gray16le").to_ndarray()
            return cv2.cvtColor(to_8_bits(counts), cv2.COLOR_GRAY2BGR)
        return self._reformatter.reformat(frame, format="bgr24").to_ndarray()


def main_stream(container: Any) -> Any:
    """FFmpeg's choice, unless that is a thumbnail which the file marks as its default. None if none can be decoded."""
    known = [stream for stream in container.streams.video if stream.codec_context is not None]
    if not known:
        return None
    best = container.streams.best("video")
    return best if best in known and best.frames != 1 else max(known, key=lambda stream: stream.frames)
