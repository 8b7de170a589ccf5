"""Live sources: their frames at their true times, across lost connections."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from rafpn.errors import InputError
from rafpn.media.video import USUAL_RATE, Decoder, Timing, main_stream, open_container

TIME_BASE = Fraction(1, 90_000)
OPEN_SECONDS = 15.0
SILENT_SECONDS = 5.0  # after which a connection counts as lost
RECONNECT_AFTER = (0.5, 1.0, 2.0, 4.0, 8.0)  # seconds before each try. A frame starts the count again.
BUFFERED_FRAMES = 30
LOGIN = re.compile(r"(?<=://)[^/]*@")
# Many cameras take theirs in the query or the path, as in `?user=admin&password=...&channel=1`.
SECRET_FIELD = re.compile(r"(?:pass(?:word|wd|phrase)?|pwd?|token|key|secret|auth|signature)=[^&]*", re.IGNORECASE)


class StreamUnavailable(InputError, ConnectionError):
    """A live source that gave no frame at all."""


class LiveClock:
    """Times since the first frame, which always advance."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._ticks = -1
        self._offset: float | None = None  # from the sender's clock to ours

    @property
    def seconds(self) -> float:
        """Of the latest frame."""
        return float(self._ticks * TIME_BASE)

    def forget_sender(self) -> None:
        """A new connection has a clock of its own."""
        self._offset = None

    def stamp(self, stated: Timing | None = None) -> Timing:
        """The time of a frame that arrives now. The sender's clock is preferred, since frames come in bursts."""
        now = time.monotonic()
        if self._start is None:
            self._start = now
        seconds = now - self._start
        if stated:
            if self._offset is None:
                next_frame = self.seconds + 1 / stated.rate if self._ticks >= 0 else 0
                self._offset = max(seconds, next_frame) - stated.seconds
            seconds = stated.seconds + self._offset
        self._ticks = max(round(seconds / TIME_BASE), self._ticks + 1)
        if stated:
            return Timing(self._ticks, TIME_BASE, stated.rate, stated.pixel_aspect)
        return Timing(self._ticks, TIME_BASE, USUAL_RATE)


class LiveStream:
    """Reads a URL, a file or a camera's number in a thread of its own, until `close`.

    `take` gives the newest frame, or with `keep_all` each in turn. If the source is lost for good, `damage` says so.
    """

    def __init__(self, source: str, frame_step: int, keep_all: bool, warn: Callable[[str], None]) -> None:
        self.name = without_password(source)
        self.damage: str | None = None
        self._source = source
        self._frame_step = frame_step
        self._warn = warn
        self._clock = LiveClock()
        self._count = 0
        self._has_an_end = False  # as a file has, wherever it is served from
        self._frames: deque[tuple[np.ndarray, Timing]] = deque(maxlen=None if keep_all else 1)
        self._changed = threading.Condition()
        self._is_reading = True
        self._closed = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="rafpn-stream", daemon=True)
        self._thread.start()

    def take(self) -> tuple[np.ndarray, Timing] | None:
        """Waits for a frame. None means that no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames or not self._is_reading)
            self._changed.notify_all()
            if self._frames:
                return self._frames.popleft()
        if self._failure:
            raise self._failure
        return None

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(SILENT_SECONDS + 1)

    def _run(self) -> None:
        try:
            self._read_and_reconnect()
        except Exception as error:
            self._failure = error
        finally:
            with self._changed:
                self._is_reading = False
                self._changed.notify_all()

    def _read_and_reconnect(self) -> None:
        tries = 0
        while True:
            count_before = self._count
            self._read_connection()
            if not self._count:
                raise StreamUnavailable(f"{self.name} gives no video. Check its address, and that it is sending.")
            if self._has_an_end or self._closed.is_set():
                return
            if self._count > count_before:
                tries = 0
                self._warn(f"{self.name} dropped after {self._clock.seconds:.1f} s. Reconnecting.")
            if tries == len(RECONNECT_AFTER):
                self.damage = f"{self.name} was lost after {self._clock.seconds:.1f} s: {tries} reconnections failed"
                return
            if self._closed.wait(RECONNECT_AFTER[tries]):
                return
            tries += 1

    def _read_connection(self) -> None:
        self._clock.forget_sender()
        for bgr, stated in self._camera_frames() if self._source.isnumeric() else self._decoded_frames():
            timing = self._clock.stamp(stated)
            self._count += 1
            with self._changed:
                self._changed.wait_for(lambda: len(self._frames) < BUFFERED_FRAMES or self._closed.is_set())
                self._frames.append((bgr, timing))
                self._changed.notify_all()
            if self._closed.is_set():
                return

    def _decoded_frames(self) -> Iterator[tuple[np.ndarray, Timing | None]]:
        import av

        options = {"rtsp_flags": "prefer_tcp"}  # UDP loses packets, and seldom passes a firewall
        timeouts = (OPEN_SECONDS, SILENT_SECONDS)
        is_whole = False
        with (
            suppress(av.FFmpegError),
            open_container(self._source, options=options, timeout=timeouts) as container,
        ):
            if main_stream(container) is None:
                return
            has_size = (container.size or 0) > 0
            is_file = has_size and container.format.name != "hls"  # a live playlist has a size too
            self._has_an_end = is_file or bool(container.duration)
            flags: Any = container.format.flags  # a number, whatever PyAV's hints say
            has_clock = not flags & av.format.Flags.no_timestamps.value
            decoder = Decoder(container, self._frame_step)
            for bgr, timing in decoder:
                yield bgr, timing if has_clock or self._has_an_end else None
            is_whole = not decoder.ended_early
        if self._has_an_end and not is_whole:
            self.damage = f"{self.name} broke off after {self._clock.seconds:.1f} s"

    def _camera_frames(self) -> Iterator[tuple[np.ndarray, None]]:
        camera = cv2.VideoCapture(int(self._source))
        try:
            while all(camera.grab() for _ in range(self._frame_step)):
                is_read, bgr = camera.retrieve()
                if not is_read:
                    return
                yield bgr, None
        finally:
            camera.release()


def without_password(url: str) -> str:
    """A camera's login must not reach logs and file names."""
    return SECRET_FIELD.sub("", LOGIN.sub("", url)) if "://" in url else url
