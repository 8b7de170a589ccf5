"""OpenVINO in place of PyTorch. Most tests lower the amount of work from which it takes over."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from ultralytics import YOLO

from rafpn.engine.predict.ready import ready_detector
from rafpn.errors import InputError
from rafpn.inference.inputs import CPU, ArrayImage
from rafpn.ops.boxes import box_iou
from rafpn.runtime import cpu_network, openvino_graph, split
from rafpn.runtime.cost import for_inference
from rafpn.runtime.openvino_graph import OpenVinoGraph
from support import QUICK, run, settled, write_image

pytestmark = pytest.mark.skipif(not openvino_graph.is_available(), reason="OpenVINO is for x86-64")
KEYS = {"zoom": 1, "conf": 0.25, "device": "cpu"}


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(cpu_network, "CONVERSION_WORK", 1)


@pytest.fixture
def photos(trained):
    return trained[1].parent / "images/val"


@pytest.fixture
def compilations(monkeypatch):
    sizes = []
    compile_ = OpenVinoGraph._compile
    monkeypatch.setattr(OpenVinoGraph, "_compile", lambda *args: sizes.append(args[1]) or compile_(*args))
    return sizes


def graph_of(model):
    return model.predictor.detector.scheduler.graph


def rows(results):
    return [result.boxes.data for result in results]


def assert_same_objects(found, expected):
    """Rounding may move a score across the threshold, or decide NMS the other way."""
    assert sum(map(len, expected)) > 3
    for one, other in [*zip(found, expected, strict=True), *zip(expected, found)]:
        for row in one[one[:, 4] > 0.3]:
            twins = other[(other[:, 5] == row[5]) & (box_iou(row[:4], other[:, :4]) > 0.5)]
            assert (twins[:, 4] > row[4] - 0.05).any()


def assert_identical(found, expected):
    assert all(torch.equal(one, other) for one, other in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("name", "end_to_end"),
    [
        ("yolo26n.yaml", True),
        ("yolov8n.yaml", False),
        ("yolov5n-rafpn.yaml", False),
        ("cascade-rafpn-nano.yaml", False),
    ],
)
def test_the_two_parts_make_the_whole_model(name, end_to_end):
    model = settled(name)
    model.end2end = end_to_end
    model = for_inference(model, CPU)
    images = torch.rand(2, 3, 64, 96)
    assert split.can_split(model)
    with torch.no_grad():
        assert torch.equal(split.decode(model, list(split.convolve(model, images)))[0], model(images)[0])


def test_a_head_of_the_users_own_is_left_whole():
    model = settled("yolov8n.yaml")
    head = model.model[-1]
    head.__class__ = type("Mine", (type(head),), {"forward": lambda self, x: x})
    assert not split.can_split(model)


def test_boxes_far_from_the_origin_keep_their_fractions(trained, photos, eager):
    wide = np.tile(cv2.imread(str(min(photos.iterdir())))[:96], (1, 12, 1))
    detector, _, _ = ready_detector(YOLO(trained[0]), **KEYS)
    (batch,) = detector.batches([ArrayImage(wide)])
    expected = detector.network(batch.pixels)[0][0]
    detector.scheduler.expect({batch.slots[0].layout: 1})
    assert detector.scheduler.graph
    error = (detector.network(batch.pixels)[0][0] - expected)[:, expected[4:].amax(0) > 0.25].abs()
    assert error[:2].max() < 0.5  # bfloat16 counts in steps of 16 there
    assert error[4:].max() < 0.05


def test_a_small_job_stays_in_pytorch_and_a_large_one_moves_from_its_first_frame(trained, photos, monkeypatch):
    model = YOLO(trained[0])
    plain = rows(model.predict(photos, **KEYS))
    assert graph_of(model) is None

    monkeypatch.setattr(cpu_network, "CONVERSION_WORK", model.predictor.detector.scheduler._work_done.total())
    model = YOLO(trained[0])
    results = model.predict(photos, stream=True, **KEYS)
    first = next(results)
    assert graph_of(model)
    assert_same_objects(rows([first, *results]), plain)
    model.predict(photos, fast=False, **KEYS)
    assert model.predictor.detector.scheduler is None


@pytest.mark.parametrize("settings", [{}, {"tile": 128, "batch": 3}])
def test_threads_and_batches_change_nothing(trained, photos, eager, monkeypatch, settings):
    model = YOLO(trained[0])
    in_turn = [model.predict(photo, **KEYS, **settings)[0].boxes.data for photo in sorted(photos.iterdir())]
    monkeypatch.setenv("RAFPN_THREADS", "3")
    first, second = (rows(model.predict(photos, **KEYS, **settings)) for _ in range(2))
    assert model.predictor.detector.scheduler.places == 3
    assert_identical(first, second)
    assert_same_objects(first, in_turn)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == 3


def test_two_threads_with_their_own_models_are_independent(trained, photos, eager):
    def predict(conf):
        model = YOLO(trained[0])
        found = rows(model.predict(photos, **KEYS | {"conf": conf}))
        assert graph_of(model)
        return found

    with ThreadPoolExecutor(2) as pool:
        low, high = pool.map(predict, (0.1, 0.4))
    assert_identical([found[found[:, 4] > 0.4] for found in low], high)


def test_twenty_sizes_share_a_few_compilations(trained, eager, monkeypatch, compilations):
    monkeypatch.setattr(cpu_network, "FIXED_SIZE_WORK", 1)
    monkeypatch.setattr(cpu_network, "MOST_FIXED_SIZES", 1)
    model = YOLO(trained[0])
    for size in 2 * [(32 * rows, 32 * columns) for rows in range(1, 5) for columns in range(1, 6)]:
        model.predict(np.zeros((*size, 3), np.uint8), **KEYS)
    assert compilations == [None, (32, 32)]


def test_the_kernels_of_ever_new_sizes_are_let_go(monkeypatch, compilations):
    monkeypatch.setattr(openvino_graph, "MOST_SIZES", 3)
    graph = OpenVinoGraph(lambda images: [images + 1], 3, 32, 1, may_round=False)  # its check is the first size
    for width in (32, 64, 32, 64, 96, 128):
        assert graph(torch.zeros(1, 3, 32, width, dtype=torch.uint8))[0].mean() == 1
    assert len(compilations) == 2


def test_validation_scores_the_same(trained, eager, monkeypatch, compilations):
    monkeypatch.setenv("RAFPN_THREADS", "2")
    model = YOLO(trained[0])
    fast, plain = (model.val(plots=fast, fast=fast, device="cpu").fitness for fast in (True, False))
    assert compilations
    assert fast == pytest.approx(plain, abs=0.02)


def test_validation_during_training_has_its_losses_and_leaves_the_checkpoint_plain(trained, eager, compilations):
    model = YOLO(trained[0])
    model.train(data=trained[1], fraction=0.1, zoom=1, crop=64, **QUICK)
    assert compilations
    assert 0 < model.ckpt["train_metrics"]["val/box_loss"] < 1
    assert "forward" not in vars(model.model)


def test_validation_during_training_converts_a_timm_backbone_too(trained, eager, compilations):
    """A copy of such a backbone is built anew, and so asks for gradients again."""
    YOLO("rafpn-visdrone-n.pt").train(data=trained[1], fraction=0.05, zoom=1, crop=64, **QUICK)
    assert len(compilations) == 2  # for the epoch, and for the best weights


def test_a_frame_past_the_limit_does_not_cost_those_before_it(trained, eager, monkeypatch):
    monkeypatch.setenv("RAFPN_THREADS", "2")
    monkeypatch.setattr("rafpn.inference.inputs.MOST_PIXELS", 10_000)
    for name, side in (("a", 64), ("b", 64), ("c", 200)):
        write_image(f"photos/{name}.png", (side, side))
    results = YOLO(trained[0]).predict("photos", stream=True, **KEYS)
    assert [Path(next(results).path).stem for _ in range(2)] == ["a", "b"]
    with pytest.raises(InputError, match="over the limit"):
        next(results)


class Awkward(torch.nn.Module):
    """Wraps a model's first layer, and leaves its output as it is."""

    def __init__(self, layer, trouble):
        super().__init__()
        self.layer, self.trouble, self.f, self.i = layer, trouble, layer.f, layer.i

    def forward(self, x):
        if self.trouble == "operator":
            return self.layer(x + 0 * torch.special.airy_ai(x))
        return self.layer(x if x.shape[3] != 32 * openvino_graph.TRACED_CELLS_WH[0] else 0 * x)


@pytest.mark.parametrize("trouble", ["operator", "branch on the size", "hook", "no package"])
def test_what_openvino_cannot_do_gives_pytorchs_result(trained, photos, eager, monkeypatch, trouble):
    model = YOLO(trained[0])
    calls = []
    if trouble == "hook":
        model.model.model[0].register_forward_hook(lambda *_: calls.append(None))
    elif trouble == "no package":
        monkeypatch.setitem(sys.modules, "openvino", None)
    else:
        model.model.model[0] = Awkward(model.model.model[0], trouble)
    found = rows(model.predict(photos, **KEYS))
    assert trouble != "hook" or len(calls) == 4
    for one, other in zip(found, rows(model.predict(photos, fast=False, **KEYS)), strict=True):
        torch.testing.assert_close(one, other, atol=1e-2, rtol=0)


def test_coordinates_that_a_layer_computes_are_not_rounded():
    def resampled(images):
        grid = images[:, :2].permute(0, 2, 3, 1) * 2 - 1
        return [torch.nn.functional.grid_sample(images, grid, align_corners=False)]

    convolved = partial(torch.nn.functional.conv2d, weight=torch.rand(4, 3, 3, 3))
    assert OpenVinoGraph(resampled, 3, 32, 1, may_round=True).dtype == torch.float32
    assert OpenVinoGraph(lambda images: [convolved(images)], 3, 32, 1, may_round=False).dtype == torch.float32


def test_the_ready_detector_finds_what_predict_finds(trained, photos):
    photo = cv2.imread(str(min(photos.iterdir())))
    model = YOLO(trained[0])
    detector, auto_zoom, _ = ready_detector(model, **KEYS)
    assert auto_zoom is None
    assert_identical(detector.detect([ArrayImage(photo)]), rows(model.predict(photo, **KEYS)))


OFFLINE_PREDICTION = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen", "os.fork"):
        if event.startswith("socket") or "openvino" in sys.modules:  # telemetry is sent by a child process
            print("ATTEMPT", event, arguments)
            raise OSError("refused")

sys.addaudithook(refuse)
from ultralytics import YOLO
from rafpn.runtime import cpu_network

cpu_network.CONVERSION_WORK = 1
model = YOLO(sys.argv[1])
results = model.predict(sys.argv[2], zoom=1, conf=0.25, device="cpu")
assert model.predictor.detector.scheduler.graph and sum(map(len, results)) > 3
assert not sys.modules.get("openvino_telemetry")
"""


def test_prediction_opens_no_connection_and_writes_nothing(trained, photos, monkeypatch):
    home = Path("home").resolve()
    home.mkdir(mode=0o555)
    beside_weights = set(trained[0].parent.iterdir())
    for name in ("OPENVINO_TELEMETRY_OPTOUT", "CI", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    done = run("python", "-c", OFFLINE_PREDICTION, trained[0], photos, env={"HOME": str(home)})
    assert "ATTEMPT" not in done.stdout
    assert "Warning" not in done.stderr
    assert not any(home.iterdir())
    assert set(trained[0].parent.iterdir()) == beside_weights
