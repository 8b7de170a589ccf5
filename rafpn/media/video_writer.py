"""Writing H.264 that keeps its source's timestamps, and that plays however the program ends."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rafpn.media.images import shrink_to_fit
from rafpn.media.threads import codec_threads
from rafpn.media.video import Timing

BT601 = 6  # FFmpeg's numbers for what OpenCV's conversion to YUV gives
LIMITED_RANGE = 1
LONGEST_SIDE = 16_384  # x264's limit
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "21"}
# Seconds of video that a killed program loses in each of two places: the open fragment, and the encoder's threads.
UNSAVED_SECONDS = 0.3
# Fragments play on their own, and closing the file makes an ordinary MP4 of them.
MUXER_OPTIONS = {
    "movflags": "hybrid_fragmented+delay_moov",  # the delay keeps a first frame's time that is not zero
    "frag_duration": str(round(UNSAVED_SECONDS * 1e6)),
    "flush_packets": "1",
}


class VideoWriter:
    """An MP4 whose size is the first frame's, made even as H.264 needs."""

    def __init__(self, file: Path) -> None:
        import av

        self._container = av.open(str(file.absolute()), "w", format="mp4", container_options=MUXER_OPTIONS)
        self._stream: Any = None

    def write(self, bgr: np.ndarray, timing: Timing) -> None:
        import av

        bgr = shrink_to_fit(bgr, LONGEST_SIDE)
        if bgr.shape[0] % 2 or bgr.shape[1] % 2:
            bgr = cv2.copyMakeBorder(bgr, 0, bgr.shape[0] % 2, 0, bgr.shape[1] % 2, cv2.BORDER_REPLICATE)
        if self._stream is None:
            self._stream = self._add_stream(bgr, timing)
        size_wh = (self._stream.codec_context.width, self._stream.codec_context.height)
        if bgr.shape[1::-1] != size_wh:
            bgr = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA)
        # Before PyAV 18, the form that makes no copy misplaces colour planes whose height is odd.
        to_frame = av.VideoFrame.from_ndarray if size_wh[1] % 4 else av.VideoFrame.from_numpy_buffer
        frame = to_frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        frame.pts = timing.ticks
        frame.time_base = timing.time_base
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode())

    def _add_stream(self, bgr: np.ndarray, timing: Timing) -> Any:
        stream = self._container.add_stream("libx264", timing.rate.limit_denominator(1001), ENCODER_OPTIONS)
        stream.time_base = timing.time_base
        context = stream.codec_context
        context.height, context.width = bgr.shape[:2]
        context.sample_aspect_ratio = timing.pixel_aspect
        context.pix_fmt = "yuv420p"
        context.colorspace = BT601
        context.color_range = LIMITED_RANGE
        context.time_base = timing.time_base
        context.thread_type = "AUTO"
        most_threads = max(int(UNSAVED_SECONDS * timing.rate), 1)  # each holds a frame back
        context.thread_count = min(most_threads, codec_threads())
        return stream
