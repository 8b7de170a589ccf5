"""Reading and writing video files, without a network. OpenCV's own FFmpeg is the second opinion."""

import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from rafpn.media.drawing import Style, draw
from rafpn.media.video import Timing, VideoReader
from rafpn.media.video_writer import VideoWriter
from rafpn.media.writer import MediaWriter
from support import write

GROUND = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 24, 3), np.uint8), (256, 64))
RATE = Fraction(30)


def add_pan(container, frames, codec="libx264", size_wh=(96, 64), **settings):
    """A stream, and a function that fills it."""
    stream = container.add_stream(codec, RATE, {"g": "30", "sc_threshold": "0"} if codec != "mjpeg" else {})
    stream.codec_context.width, stream.codec_context.height = size_wh
    stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    for name, value in settings.items():
        setattr(stream.codec_context, name, value)

    def fill():
        for i in range(frames):
            frame = av.VideoFrame.from_ndarray(GROUND[:, i : i + 96].copy(), "bgr24")
            frame.pts = i
            frame.time_base = 1 / RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    return stream, fill


def pan(name, frames, *args, **settings):
    with av.open(name, "w") as container:
        add_pan(container, frames, *args, **settings)[1]()
    return Path(name)


def read(file):
    reader = VideoReader(Path(file))
    return [timing.seconds for _, timing in reader], reader.damage


def opencv_frames(file):
    capture = cv2.VideoCapture(str(file))
    return list(iter(lambda: capture.grab() or None, None))


def test_a_thumbnail_in_the_first_stream_is_passed_over():
    with av.open("a.mp4", "w") as container:
        fills = [add_pan(container, 1, "mjpeg", (48, 32))[1], add_pan(container, 30)[1]]
        for fill in fills:
            fill()
    assert [bgr.shape for bgr, _ in VideoReader(Path("a.mp4"))] == [(64, 96, 3)] * 30


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_transport_stream_that_starts_between_key_frames(codec):
    content = pan("a.ts", 120, codec).read_bytes()
    file = write("a.ts", content[len(content) // 188 // 7 * 188 :])
    seconds, damage = read(file)
    assert len(seconds) == len(opencv_frames(file)) >= 90
    assert np.diff(seconds) == pytest.approx(1 / 30)
    assert damage is None


@pytest.mark.parametrize("frames", [10, 45])
def test_joined_transport_streams_play_one_after_the_other(frames):
    parts = [pan("a.ts", frames, size_wh=size_wh).read_bytes() for size_wh in ((96, 64), (96, 64), (192, 128))]
    file = write("joined.ts", b"".join(parts))
    assert read(file) == (pytest.approx(np.arange(3 * frames) / 30), None)
    writer = VideoWriter(Path("saved.mp4"))
    for bgr, timing in VideoReader(file):
        writer.write(bgr, timing)
    writer.close()
    assert read("saved.mp4") == read(file)


def test_a_hole_in_a_transport_stream_is_reported_and_costs_few_frames():
    content = pan("a.ts", 120).read_bytes()
    at = len(content) // 188 // 3 * 188
    seconds, damage = read(write("a.ts", content[:at] + content[at + 188 * 5 :]))
    assert len(seconds) >= 110
    assert "damaged" in damage


def test_16_bit_thermal_video_follows_the_rule_for_images():
    grey = cv2.normalize(GROUND[..., 0], None, 0, 255, cv2.NORM_MINMAX)
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 9, width=256, height=64, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(grey.astype(np.uint16) * 3 + 7000, "gray16le")
        container.mux([*stream.encode(frame), *stream.encode()])
    assert np.array_equal(next(iter(VideoReader(Path("a.mkv"))))[0], np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("colorspace", "red_share", "blue_share", "full_range"),
    [(1, 0.2126, 0.0722, False), (1, 0.2126, 0.0722, True), (6, 0.299, 0.114, False)],
    ids=["BT.709", "BT.709 in full range", "BT.601"],
)
def test_colours_are_read_by_the_videos_own_matrix(colorspace, red_share, blue_share, full_range):
    blue, green, red = 40, 200, 90
    luma = red_share * red + (1 - red_share - blue_share) * green + blue_share * blue
    chroma = np.array([(blue - luma) / (2 - 2 * blue_share), (red - luma) / (2 - 2 * red_share)])
    y, u, v = (luma, *(128 + chroma)) if full_range else (16 + luma * 219 / 255, *(128 + chroma * 224 / 255))
    planes = np.repeat(np.round([y, u, v]).astype(np.uint8), [64 * 64, 32 * 32, 32 * 32]).reshape(96, 64)
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, width=64, height=64)
        stream.codec_context.colorspace = colorspace
        stream.codec_context.color_range = 2 if full_range else 1
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")), *stream.encode()])
    assert next(iter(VideoReader(Path("a.mp4"))))[0][32, 32].tolist() == pytest.approx([blue, green, red], abs=3)


@pytest.mark.parametrize("size_wh", [(2720, 1530), (1360, 765), (101, 51), (102, 50), (1366, 768)])
def test_saved_colours_are_right_at_any_size(size_wh):
    bgr = cv2.resize(GROUND[:16, :32], size_wh)
    writer = VideoWriter(Path("a.mp4"))
    writer.write(bgr, Timing(0, 1 / RATE, RATE))
    writer.close()
    saved = cv2.VideoCapture("a.mp4").read()[1][: size_wh[1], : size_wh[0]]
    assert cv2.absdiff(saved, bgr).mean() < 4


@pytest.mark.parametrize(("rotation", "shown_aspect"), [(0, 2), (90, Fraction(1, 2))])
def test_anamorphic_video_keeps_its_shape(rotation, shown_aspect):
    with av.open("a.mp4", "w") as container:
        stream, fill = add_pan(container, 2, sample_aspect_ratio=Fraction(4, 3))
        stream.set_display_rotation(rotation)
        fill()
    writer = VideoWriter(Path("saved.mp4"))
    for bgr, timing in VideoReader(Path("a.mp4")):
        writer.write(bgr, timing)
    writer.close()
    with av.open("saved.mp4") as container:
        assert container.streams.video[0].display_aspect_ratio == shown_aspect


def test_pictures_too_wide_for_their_format_are_shrunk():
    rows = np.array([[65_000, 4, 65_900, 60, 0.9, 0]])
    picture = draw(np.zeros((64, 66_000, 3), np.uint8), rows, {0: "ship"}, Style(labels=False))
    writer = MediaWriter()
    writer.save_image(lambda: picture, Path("a.jpg"), picture[..., 0].size)
    writer.save_frame(lambda: picture, Timing(0, 1 / RATE, RATE), Path("a.mp4"), None)
    writer.close()
    saved = cv2.imread("a.jpg")
    assert saved.shape == (64, 65_500, 3)
    assert saved[3, 64_600:65_300].mean() > 60
    assert cv2.VideoCapture("a.mp4").read()[1].shape == (16, 16_384, 3)


def test_a_finished_video_is_an_ordinary_mp4():
    writer = VideoWriter(Path("a.mp4"))
    for i in range(40):
        writer.write(GROUND, Timing(i, 1 / RATE, RATE))
    writer.close()
    content = Path("a.mp4").read_bytes()
    boxes = []
    while content:
        boxes.append(content[4:8])
        content = content[int.from_bytes(content[:4], "big") :]
    assert b"moov" in boxes
    assert b"moof" not in boxes
    assert cv2.VideoCapture("a.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 40


SAVE_100_FRAMES = """
import os, resource, sys
from fractions import Fraction
from pathlib import Path
import numpy as np
from rafpn.media.video import Timing
from rafpn.media.writer import MediaWriter

os.cpu_count = lambda: 64  # the encoder's threads hold frames back
most_bytes, signal = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
writer = MediaWriter()
for i in range(100):
    paint = lambda i=i: np.random.default_rng(i).integers(0, 256, (480, 32, 3), np.uint8)
    writer.save_frame(paint, Timing(i, Fraction(1, 30), Fraction(30)), Path("a.mp4"), None)
if signal:
    os.kill(os.getpid(), signal)
writer.close()
"""


def save_100_frames(most_bytes=10**9, signal=0):
    arguments = [sys.executable, "-B", "-c", SAVE_100_FRAMES, str(most_bytes), str(int(signal))]
    return subprocess.run(arguments, capture_output=True, text=True)


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_program_loses_less_than_a_second_of_video(cause):
    assert save_100_frames(signal=cause).returncode == -cause
    assert len(opencv_frames("a.mp4")) == len(read("a.mp4")[0]) > 70


@pytest.mark.parametrize(("missing_share", "least_frames"), [(0.5, 40), (0.0001, 100)], ids=["midway", "in the index"])
def test_a_full_disk_is_named_and_the_saved_part_plays(missing_share, least_frames):
    assert save_100_frames().returncode == 0
    done = save_100_frames(most_bytes=int(Path("a.mp4").stat().st_size * (1 - missing_share)))
    assert done.stderr.endswith("InputError: Saving a.mp4 failed: File too large. What was saved before is kept.\n")
    assert len(opencv_frames("a.mp4")) >= least_frames
