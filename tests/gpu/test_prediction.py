"""A GPU finds what the CPU finds, and waits a fixed few times for each frame."""

import cv2
import numpy as np
import pytest
import torch
from ultralytics import YOLO

from on_gpu import CUDA, IS_PRETEND, our_waits
from rafpn.inference import postprocess
from rafpn.inference.postprocess import Postprocessor
from rafpn.inference.zoom import LearntSizes
from rafpn.ops import nms
from rafpn.ops.boxes import box_iou
from support import random_boxes

WAITS_PER_FRAME = 3  # for the number of candidates, for that of NMS's survivors, and for the download


@pytest.fixture
def photo(trained):
    return cv2.imread(str(min((trained[1].parent / "images/val").iterdir())))


def assert_alike(found, expected):
    """But for a box at its threshold, which half precision may tip."""
    assert len(expected) >= 5
    assert abs(len(found) - len(expected)) <= 1
    is_match = (box_iou(expected.xyxy[:, None], found.xyxy.cpu()) > 0.9) & (expected.cls[:, None] == found.cls.cpu())
    assert is_match.any(1).sum() >= len(expected) - 1


@pytest.mark.parametrize(
    "settings", [{}, {"tile": 96, "conf": 0.3}, {"zoom": "auto"}], ids=["class thresholds", "tiles", "zoom=auto"]
)
def test_half_precision_finds_what_the_cpu_finds(trained, photo, settings):
    if "zoom" in settings:  # more ground than the model has seen, so that the first scale is too coarse
        photo = np.pad(photo, ((0, 64), (0, 512), (0, 0)), constant_values=90)
    (expected,) = YOLO(trained[0]).predict(photo, device="cpu", **settings)
    (found,) = YOLO(trained[0]).predict(photo, device=0, quantize=16, **settings)
    assert found.boxes.data.is_cuda
    assert_alike(found.boxes, expected.boxes)


def test_validation_in_tiles_scores_as_on_the_cpu(trained):
    settings = {"data": trained[1], "tile": 160, "plots": False}
    expected = YOLO(trained[0]).val(device="cpu", **settings).fitness
    assert YOLO(trained[0]).val(device=0, quantize=16, **settings).fitness == pytest.approx(expected, abs=0.02)


def test_tracks_keep_their_ids_through_graphed_frames(trained, photo, switch_on_gpu_paths, captures):
    pytest.importorskip("lap")
    switch_on_gpu_paths()
    model = YOLO(trained[0])
    frames = [np.roll(photo, 2 * step, 1) for step in range(5)]
    results = [model.track(frame, persist=True, device=0, quantize=16)[0] for frame in frames]
    assert len(captures) == 1
    before, after = (set(result.boxes.id.tolist()) for result in (results[1], results[-1]))
    assert len(before & after) >= max(0.7 * len(before), 4)


def test_the_waits_of_a_frame_do_not_grow_with_its_tiles(trained, photo):
    model = YOLO(trained[0])
    counts = []
    for settings in ({"tile": 256}, {"tile": 192}, {"tile": 64}, {"tile": 64, "classes": [1], "conf": 0.2}):
        with our_waits() as waits:
            (result,) = model.predict(photo, device=0, **settings)
        assert len(result) > 0
        counts.append(waits)
    assert all(waits == counts[0] for waits in counts)  # of 1, 3 and 21 views, the last in three batches
    if IS_PRETEND:  # a real operator may wait more than once
        assert counts[0].total() == WAITS_PER_FRAME


def test_choosing_the_scale_waits_for_one_more_selection_a_pass(trained, photo, monkeypatch):
    monkeypatch.setattr(LearntSizes, "better_zoom", lambda *_: 1.25)  # two passes, whatever the model has learnt
    with our_waits() as waits:
        YOLO(trained[0]).predict(photo, device=0, zoom="auto")
    assert waits.pop("_probe") == 2
    if IS_PRETEND:
        assert waits.total() == 3 * WAITS_PER_FRAME


@pytest.mark.parametrize("is_large", [False, True], ids=["together", "one by one"])
@pytest.mark.parametrize(
    "options",
    [{}, {"multi_label": True}, {"agnostic": True}, {"classes": [0, 2]}, {"end_to_end": True}],
    ids=lambda options: next(iter(options), "plain"),
)
def test_selection_equals_the_cpus(options, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(nms, "IN_ONE_CALL", 10)
        monkeypatch.setattr(postprocess, "HELD_VALUES", 10)
    boxes = random_boxes(1200, (90, 90))
    if "end_to_end" in options:
        output = torch.column_stack((boxes, torch.rand(1200), torch.randint(3, (1200,)))).view(4, 300, 6)
        output[1, :, 4] = 0
    else:
        output = torch.column_stack((boxes, torch.rand(1200, 3))).view(4, 300, 7).transpose(1, 2)
        output[1, 4:] = 0
    postprocessor = Postprocessor((0.3, 0.9, 0.6), 0.5, 40, **options)
    found, expected = (postprocessor.in_views(postprocessor.candidates(x)) for x in (output.to(CUDA), output))
    assert [len(rows) > 0 for rows in expected] == [True, False, True, True]
    torch.testing.assert_close(found, expected)
