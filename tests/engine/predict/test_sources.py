"""Every kind of source through `predict` and `track`."""

import socketserver
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from ultralytics import YOLO

from rafpn.data.synthetic import draw_scene
from rafpn.errors import InputError
from rafpn.media import streams
from rafpn.media.video import VideoReader
from support import write

SCENE = cv2.normalize(draw_scene((320, 128), np.random.default_rng(1))[0], None, 0, 255, cv2.NORM_MINMAX)


@pytest.fixture(scope="module")
def model(trained):
    return YOLO(trained[0])


def boxes(results):
    return [result.boxes.data.tolist() for result in results]


def test_deep_images_give_the_boxes_of_the_8_bit_picture_however_they_are_passed(model):
    grey = cv2.normalize(SCENE[..., 1], None, 0, 255, cv2.NORM_MINMAX)
    counts = SCENE.astype(np.uint16) * 9 + 7450
    cv2.imwrite("a.tif", counts)
    expected = boxes(model.predict(SCENE))
    assert expected != [[]]
    for source in ("a.tif", ["a.tif"], counts, [SCENE.astype(np.float32) / 255]):
        assert boxes(model.predict(source)) == expected
    (result,) = model.predict(Image.fromarray(grey.astype(np.uint16) * 9 + 7450))
    assert np.array_equal(result.orig_img, np.dstack([grey] * 3))


def test_a_list_keeps_its_order_and_names(model):
    cv2.imwrite("b.png", SCENE)
    cv2.imwrite("a.png", SCENE[:64])
    results = model.predict(["b.png", SCENE[:32], Path("a.png"), Image.open("b.png")])
    assert [(result.path, result.orig_shape[0]) for result in results] == [
        ("b.png", 128),
        ("image1.jpg", 32),
        ("a.png", 64),
        ("b.png", 128),
    ]


def test_bad_images_are_listed_and_what_decodes_is_searched(model):
    jpeg = cv2.imencode(".jpg", SCENE)[1].tobytes()
    for name, content in {"a.jpg": jpeg[:-2], "b.jpg": jpeg[:5000], "c.jpg": b"", "d.jfif": jpeg}.items():
        write(f"in/{name}", content)
    assert [Path(result.path).name for result in model.predict("in")] == ["a.jpg", "b.jpg", "d.jfif"]
    assert [Path(line).name for line in model.predictor.damage] == [
        "b.jpg is damaged: a part of the picture is lost",
        "c.jpg cannot be read as an image: the file is empty",
    ]
    assert len(model.predict("in/d.jfif")) == 1


def write_frames(folder, numbers):
    """A pan at 6 px a frame."""
    for number in numbers:
        write(f"{folder}/img{number}.png", cv2.imencode(".png", SCENE[:, 6 * number :][:, :192])[1].tobytes())


def ids_by_place(results):
    """The ids that were seen at the place of each object of the first frame."""
    first = results[0].boxes
    ids = [{int(i)} for i in first.id]
    for number, result in enumerate(results):
        for (x, y, _, _), i in zip(result.boxes.xywh.tolist(), result.boxes.id.tolist()):
            distances = np.hypot(first.xywh[:, 0] - x - 6 * number, first.xywh[:, 1] - y).numpy()
            if distances.min() < 2:
                ids[distances.argmin()].add(int(i))
    return ids


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("source", ["frames", "frames/*.png", "list"])
def test_a_folder_of_frames_is_tracked_as_one_sequence(trained, source, log):
    write_frames("frames", range(12))
    model = YOLO(trained[0])
    results = model.track(list(Path("frames").iterdir()) if source == "list" else source, batch=4)
    assert [Path(result.path).stem for result in results] == [f"img{number}" for number in range(12)]
    ids = ids_by_place(results)
    assert len(ids) >= 3
    assert all(len(at_place) == 1 for at_place in ids)
    assert list(model.predictor.census.counts) == [str(Path.cwd() / "frames")]
    assert f"Distinct objects in {Path.cwd() / 'frames'}: " in log.text


def test_another_folder_or_size_starts_another_sequence(trained):
    write_frames("in/a", range(3))
    write_frames("in/b", range(15, 18))
    cv2.imwrite("in/b/overview.png", SCENE)
    model = YOLO(trained[0])
    results = model.track("in/*/*.png")
    assert [Path(name).name for name in model.predictor.census.counts] == ["a", "b", "overview.png"]
    for first in (0, 3, 6):
        assert results[first].boxes.id.tolist() == list(range(1, len(results[first]) + 1))


def test_the_trackers_thresholds_follow_conf(trained):
    write_frames("frames", range(2))
    model = YOLO(trained[0])
    for conf in (0.02, 0.1):
        found = model.predict("frames/img0.png", conf=conf, agnostic_nms=True, iou=0.45)[0]
        tracked = model.track("frames", conf=conf, agnostic_nms=True, iou=0.45)[0]
        assert found.boxes.conf.min() < 0.25
        assert tracked.boxes.xyxy.tolist() == found.boxes.xyxy.tolist()


def transport_stream(frames):
    with av.open("clip.ts", "w") as container:
        stream = container.add_stream("libx264", 25, {"tune": "zerolatency"}, width=192, height=128)
        for i in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(SCENE[:, i : i + 192].copy(), "bgr24")))
        container.mux(stream.encode())
    return Path("clip.ts").read_bytes()


@pytest.fixture
def serve(monkeypatch):
    """Starts a camera on this machine. It closes any connection beyond those that it is given."""
    monkeypatch.setattr(streams, "RECONNECT_AFTER", (0.05, 0.05, 0.05))
    monkeypatch.delenv("http_proxy", raising=False)
    pending = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for step in pending.pop(0) if pending else ():
                if not isinstance(step, bytes):
                    time.sleep(step)
                    continue
                if step.startswith(b"HTTP"):
                    self.request.recv(4096)
                self.request.sendall(step)

    def start(*connections):
        """Each connection is a list of bytes to send and seconds to wait."""
        pending.extend(connections)
        return f"tcp://pilot:secret@127.0.0.1:{server.server_address[1]}"

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield start
        server.shutdown()


def test_a_stream_that_drops_is_recorded_at_its_true_times_and_then_fails(model, serve, log):
    clip = transport_stream(10)
    url = serve([clip], [0.5], [0.5, clip])
    results = list(model.predict(url, stream=True, stream_buffer=True, save=True, project=Path.cwd()))
    (saved,) = model.predictor.save_dir.iterdir()
    seconds = [timing.seconds for _, timing in VideoReader(saved)]
    assert seconds == pytest.approx([result.timestamp for result in results], abs=1e-4)
    assert [result.frame.index for result in results] == list(range(20))
    assert np.delete(np.diff(seconds), 9) == pytest.approx(0.04, abs=1e-4)
    assert seconds[10] >= 1
    (message,) = model.predictor.damage
    assert message.endswith(f"was lost after {seconds[-1]:.1f} s: 3 reconnections failed")
    assert log.text.count("Reconnecting") == 2
    assert "secret" not in log.text + saved.name


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://pilot:p@ss@camera/live?channel=2", "rtsp://camera/live?channel=2"),
        ("rtmp://camera/main?user=pilot&Password=a:b/c&channel=2", "rtmp://camera/main?user=pilot&&channel=2"),
        ("rtsp://camera/user=pilot&pwd=abc&channel=2", "rtsp://camera/user=pilot&&channel=2"),
        ("https://camera/live.m3u8?access_token=abc", "https://camera/live.m3u8?access_"),
        ("clips/key=2.ts", "clips/key=2.ts"),
    ],
)
def test_a_streams_name_has_no_secret(url, name):
    assert streams.without_password(url) == name


def test_a_stream_that_falls_silent_fails_the_command(model, serve, monkeypatch):
    monkeypatch.setattr(streams, "SILENT_SECONDS", 0.2)
    monkeypatch.setattr(streams, "OPEN_SECONDS", 0.5)
    url = serve([transport_stream(128) * 2, 1.5])
    model.predict(SCENE)
    with pytest.raises(SystemExit, match="reconnections failed"):
        model.predictor.predict_cli(url)


@pytest.mark.parametrize("share", [1, 0.6])
def test_a_served_file_ends_without_reconnecting(serve, share):
    clip = transport_stream(20)
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(clip) + clip[: int(share * len(clip))]
    url = serve([answer]).replace("tcp", "http")
    stream = streams.LiveStream(url, frame_step=1, keep_all=True, warn=pytest.fail)
    count = len(list(iter(stream.take, None)))
    if share == 1:
        assert (count, stream.damage) == (20, None)
    else:
        assert "broke off" in stream.damage


def test_a_stream_that_gives_nothing_is_an_error(model, serve):
    with pytest.raises(InputError, match="gives no video"):
        model.predict(serve())


def test_a_slow_reader_gets_the_newest_frame_at_its_own_time():
    transport_stream(10)
    stream = streams.LiveStream("clip.ts", frame_step=1, keep_all=False, warn=pytest.fail)
    frames = list(iter(lambda: time.sleep(0.2) or stream.take(), None))
    assert len(frames) < 10
    assert frames[-1][1].seconds == pytest.approx(9 / 25)
    assert stream.damage is None


def test_a_camera_with_no_clock_gets_ours(monkeypatch):
    class Camera:
        grabs = iter([True] * 6)

        def __init__(self, number):
            assert number == 2

        def grab(self):
            time.sleep(0.05)
            return next(self.grabs, False)

        def retrieve(self):
            return True, SCENE

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(streams, "RECONNECT_AFTER", (0,))
    stream = streams.LiveStream("2", frame_step=2, keep_all=True, warn=print)
    seconds = [timing.seconds for _, timing in iter(stream.take, None)]
    assert len(seconds) == 3
    assert np.diff(seconds).min() >= 0.099
    assert "was lost" in stream.damage


def test_several_streams_are_each_tracked_and_saved(trained):
    transport_stream(6)
    write("cameras.streams", "\ufeffclip.ts\r\n\r\nclip.ts\r\n")
    model = YOLO(trained[0])
    results = list(model.track("cameras.streams", stream=True, stream_buffer=True, save=True, project=Path.cwd()))
    assert boxes(results[0::2]) == boxes(results[1::2])
    assert len(results[-1]) > 0
    assert [len(list(VideoReader(file))) for file in model.predictor.save_dir.iterdir()] == [6, 6]
    assert model.predictor.damage == []
