import signal
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import yaml
from ultralytics import YOLO
from ultralytics.engine.results import Results

from rafpn.data.synthetic import draw_scene
from rafpn.errors import InputError
from rafpn.media.drawing import Style, draw
from rafpn.media.threads import Stage, ahead
from rafpn.media.video import VideoReader
from support import command, run


def make_video(name, milliseconds, size_wh=(192, 128), codec="libx264", rotation=0):
    """A pan over a scene, at 2 px a frame."""
    scene = draw_scene((size_wh[0] + 128, size_wh[1]), np.random.default_rng(1))[0]
    with av.open(name, "w", options={"movflags": "faststart"} if name.endswith("mp4") else {}) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = size_wh
        stream.codec_context.pix_fmt = "yuv444p" if size_wh[0] % 2 else "yuv420p"
        if not name.endswith("avi"):
            stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for i, time in enumerate(milliseconds):
            left = abs(2 * i % 256 - 128)
            frame = av.VideoFrame.from_ndarray(scene[:, left : left + size_wh[0]].copy(), "bgr24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def times(file):
    with av.open(str(file)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [round(frame.time * 1000) for frame in container.decode(video=0)]


@pytest.mark.parametrize(("size_wh", "settings"), [((192, 128), {}), ((191, 127), {"batch": 4, "vid_stride": 2})])
def test_the_output_is_h264_with_the_sources_timing(trained, size_wh, settings):
    milliseconds = [0, 40, 80, 90, 400, 440, 481, 520, 560, 600]
    video = make_video("flight.mp4", milliseconds, size_wh)
    options = {"save": True, "save_txt": True, "save_crop": True, "save_frames": True, "project": Path.cwd()}
    results = YOLO(trained[0]).predict(video, **options, **settings)
    expected = milliseconds[1::2] if settings else milliseconds
    assert times("predict/flight.mp4") == [round(result.timestamp * 1000) for result in results] == expected
    assert all(
        isinstance(result, Results) and result.to_json().count("confidence") == len(result) > 0 for result in results
    )
    assert (
        len(list(Path("predict/labels").iterdir()))
        == len(list(Path("predict/flight_frames").iterdir()))
        == len(expected)
    )
    assert any(Path("predict/crops").rglob("*.jpg"))
    saved = next(iter(VideoReader(Path("predict/flight.mp4"))))[0][: size_wh[1], : size_wh[0]]
    assert np.abs(np.median(saved.astype(int) - results[0].orig_img, (0, 1))).max() <= 3  # the colours are kept


def test_tags_that_are_not_utf_8_do_no_harm():
    video = make_video("flight.mp4", [0, 40, 80])
    assert b"Lavf" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"L\xe4\xfff"))
    reader = VideoReader(video)
    assert [timing.seconds for _, timing in reader] == [0, 0.04, 0.08]
    assert reader.damage is None


def test_an_unknown_codec_is_named_as_the_cause():
    video = make_video("flight.mp4", [0, 40, 80])
    video.write_bytes(video.read_bytes().replace(b"avc1", b"zzzz").replace(b"avcC", b"zzzz"))
    reader = VideoReader(video)
    assert list(reader) == []
    assert reader.damage == "flight.mp4 holds no video in a known codec"


@pytest.mark.parametrize("rotation", [0, 90, -90])
def test_frames_equal_opencvs_and_stand_upright(rotation):
    video = make_video("a.mp4", [0, 40], rotation=rotation)
    expected = cv2.VideoCapture(str(video)).read()[1]
    assert np.abs(next(iter(VideoReader(video)))[0].astype(int) - expected).mean() < 2


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
@pytest.mark.parametrize("harm", ["none", "cut", "holed"])
def test_damage_is_noticed(name, codec, harm):
    video = make_video(name, range(0, 8000, 40), codec=codec)
    content = video.read_bytes()
    at = len(content) * 3 // 4
    video.write_bytes(
        {"none": content, "cut": content[:at], "holed": content[:at] + bytes(1500) + content[at + 1500 :]}[harm]
    )
    reader = VideoReader(video)
    count = sum(1 for _ in reader)
    assert reader.damage == (None if harm == "none" else f"{name} is truncated or damaged: read {count} of 200 frames")
    assert 50 < count <= 200


def test_a_truncated_video_keeps_its_frames_and_fails_the_command(trained):
    Path("in").mkdir()
    video = make_video("in/b.mp4", range(0, 2400, 40))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 4 // 5])
    Path("in/a.mp4").write_bytes(b"no header at all")
    done = run("yolo", "predict", model=trained[0], source="in", project=Path.cwd(), check=False)
    assert done.returncode == 1
    assert f"b.mp4 is truncated or damaged: read {len(times('predict/b.mp4'))} of 60 frames" in done.stderr
    assert "a.mp4 is truncated or damaged: read 0 of an unknown number of frames" in done.stderr


def test_ctrl_c_leaves_a_playable_file(trained):
    video = make_video("a.mp4", range(0, 40_000, 40))
    arguments = command("yolo", "predict", model=trained[0], source=video, project=Path.cwd())
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, preexec_fn=restore
    ) as process:
        next(line for line in process.stdout if "(frame 20/" in line)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert 20 <= len(times("predict/a.mp4")) < 1000


def test_leaving_the_loop_early_leaves_a_playable_file(trained):
    results = YOLO(trained[0]).predict(
        make_video("a.mp4", range(0, 4000, 40)), stream=True, save=True, project=Path.cwd()
    )
    for _ in range(5):
        next(results).orig_img[:] = 0  # the saved frames must not change
    results.close()
    assert len(times("predict/a.mp4")) == 5
    assert all(bgr.mean() > 50 for bgr, _ in VideoReader(Path("predict/a.mp4")))


def test_a_source_is_never_overwritten(trained, tmp_path):
    before = make_video("a.mp4", [0, 40]).read_bytes()
    with pytest.raises(InputError, match="overwrite the source"):
        YOLO(trained[0]).predict("a.mp4", save=True, project=tmp_path.parent, name=tmp_path.name, exist_ok=True)
    assert Path("a.mp4").read_bytes() == before


def test_a_stream_loader_of_ultralytics_is_recorded_too(trained):
    from ultralytics.data import load_inference_source

    Path("cameras.streams").write_text(str(make_video("a.mp4", range(0, 400, 40))))
    source = load_inference_source("cameras.streams", buffer=True)
    results = list(YOLO(trained[0]).predict(source, stream=True, save=True, project=Path.cwd()))
    assert [result.frame.index for result in results] == list(range(10))
    assert times("predict/a.mp4") == pytest.approx([1000 * result.timestamp for result in results], abs=1)


def test_tracking_prints_the_distinct_objects(trained, log):
    model = YOLO(trained[0])
    results = model.track(make_video("a.mp4", range(0, 800, 40)))
    ids = {int(i) for result in results for i in result.boxes.id}
    (counts,) = model.predictor.census.counts.values()
    assert len(results[0]) <= sum(counts.values()) == len(ids) <= 2 * len(results[0])
    assert f"a.mp4: {', '.join(f'{name} {n}' for name, n in counts.items())}" in log.text
    assert results[3].timestamp == pytest.approx(0.12)


@pytest.mark.parametrize("tracker", ["botsort.yaml", "tracktrack.yaml", "reid.yaml"])
def test_stock_trackers_still_work(trained, tracker):
    from ultralytics.utils import ROOT

    stock = ROOT / "cfg/trackers" / tracker.replace("reid", "botsort")
    if not stock.exists():
        pytest.skip("not in this Ultralytics")
    changes = {"with_reid": tracker == "reid.yaml", "track_high_thresh": 0.25, "new_track_thresh": 0.25}
    Path(tracker).write_text(yaml.dump(yaml.safe_load(stock.read_text()) | changes))
    results = YOLO(trained[0]).track(make_video("a.mp4", range(0, 200, 40)), tracker=Path.cwd() / tracker)
    assert len(results) == 5
    assert results[-1].boxes.is_track


def test_drawing_leaves_every_object_visible():
    rows = np.array([[20, 40, 26, 52, 0.9, 0], [10, 56, 90, 120, 0.8, 1], [120, 56, 190, 120, 0.8, 1]])
    image = draw(np.zeros((200, 200, 3), np.uint8), rows, {0: "person", 1: "bus"}, Style())
    assert not image[40:52, 20:26].any()
    assert image[39, 20:26].any(1).all()
    assert not image[40:54, 28:90].any()  # this bus's label would cover the person
    assert image[40:54, 120:190].any()


def test_stages_hold_few_items_and_pass_errors_on():
    made = []
    items = ahead((made.append(i) or i for i in range(100)), 3)
    assert next(items) == 0
    items.close()
    assert len(made) <= 4
    stage = Stage(2)
    stage.submit(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stage.close()
