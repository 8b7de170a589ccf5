"""On a CPU, from file to result, beside SAHI and stock Ultralytics: each on the .pt, and on its best OpenVINO export.

Without bfloat16, an export in INT8 is faster still, so both we and the peer run on one too.

All sides get the same threads, and each runs in its own process. A job is repeated while it has taken less than
`SECONDS_PER_JOB`, and its best time counts. The first includes loading the model and starting its runtime.
"""

import hashlib
import logging
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.utils import torch_utils

from benchmarks.harness import row
from benchmarks.training import as_yolo_text, load_split
from rafpn.media.images import decode
from rafpn.media.scale import Scale, round_up
from rafpn.media.video import VideoReader
from rafpn.media.video_writer import VideoWriter
from rafpn.runtime.cpu import thread_count
from rafpn.runtime.telemetry import silence_openvino

SECONDS_PER_JOB = 10
MOST_REPEATS = 4
SAHI_TILE = 1024
FOLDER_IMAGES = 160
VAL_DATA = "val/data.yaml"
CALIBRATION_SHARE = 0.1  # of the val images. The speed does not depend on it.
COMMON_WH = (1360, 765)  # most of VisDrone's val images have this size, and all this shape


@dataclass(frozen=True)
class Side:
    name: str
    is_ours: bool = False
    is_export: bool = False
    is_int8: bool = False


OURS = Side("rafpn", is_ours=True)
PT = Side(".pt")
EXPORT = Side("OpenVINO export", is_export=True)
INT8_EXPORT = Side("INT8 export", is_export=True, is_int8=True)
OURS_ON_INT8 = Side("rafpn on the INT8 export", is_ours=True, is_export=True, is_int8=True)


@dataclass(frozen=True)
class Work:
    title: str
    source: str  # in the cache
    imgsz: int | None = None  # without one, the source's own pixels, for which the peer is SAHI
    size_wh: tuple[int, int] = COMMON_WH
    frames: int = 1

    @property
    def export_hw(self) -> tuple[int, int]:
        """An export is fastest with one fixed size, and no more padding than it needs."""
        if self.imgsz is None:
            return SAHI_TILE, SAHI_TILE
        width, height = Scale((self.imgsz, self.imgsz)).apply(self.size_wh)
        return round_up(height, 32), round_up(width, 32)


WORKS = (
    Work("A 5440x3060 photo at zoom=1", "17mp.jpg", size_wh=(5440, 3060)),
    Work("4K video at zoom=1, 8 frames", "4k.mp4", size_wh=(3840, 2160), frames=8),
    Work("1080p video at imgsz=1024, 90 frames, saved", "1080p.mp4", 1024, (1920, 1080), frames=90),
    Work(f"A folder of {FOLDER_IMAGES} images at imgsz=1536, saved", "folder", 1536),
    Work("`val` at imgsz=1536", VAL_DATA, 1536),
    # Nothing was tuned to these.
    Work("A 5280x3956 photo at zoom=1", "21mp.jpg", size_wh=(5280, 3956)),
    Work("2704x1520 video at zoom=1, 8 frames", "2.7k.mp4", size_wh=(2704, 1520), frames=8),
    Work("1440x1080 video at imgsz=800, 90 frames, saved", "4to3.mp4", 800, (1440, 1080), frames=90),
)


def peers(args: Namespace) -> None:
    silence_openvino()
    peer_sides = (PT, EXPORT, INT8_EXPORT) if args.no_bf16 else (PT, EXPORT)
    sides = (OURS, *peer_sides, OURS_ON_INT8) if args.no_bf16 else (OURS, *peer_sides)
    _make_inputs(args)
    for side, work in product(sides, WORKS):
        _weights(args, side, work)
    with ExitStack() as stack:
        set_up = (_set_up, (thread_count(), args.no_bf16))
        processes = {side: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), *set_up)) for side in sides}
        for work in WORKS:
            times = {side: process.submit(_times, args, side, work).result() for side, process in processes.items()}
            peer = "stock" if work.imgsz else "SAHI"
            for side in peer_sides:
                row(work.title, "s", min(times[OURS]), min(times[side]), f"{peer}, {side.name}")
            row("Its first run", "s", times[OURS][0], times[EXPORT][0], f"{peer}, {EXPORT.name}")
            if OURS_ON_INT8 in times:
                row("Both in INT8", "s", min(times[OURS_ON_INT8]), min(times[INT8_EXPORT]), peer)


def _set_up(threads: int, no_bf16: bool) -> None:
    silence_openvino()
    import openvino
    import sahi.predict  # noqa: F401
    import torchvision  # noqa: F401  No side's times include imports.

    logging.getLogger("sahi").setLevel(logging.ERROR)
    torch_utils.NUM_THREADS = threads  # Ultralytics would leave a core idle
    torch.set_num_threads(threads)

    class Core(openvino.Core):
        def __init__(self) -> None:
            super().__init__()
            self.set_property("CPU", {"INFERENCE_NUM_THREADS": threads})
            if no_bf16:
                self.set_property("CPU", {"INFERENCE_PRECISION_HINT": openvino.Type.f32})

    openvino.Core = Core


def _times(args: Namespace, side: Side, work: Work) -> list[float]:
    clock = time.process_time if args.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        moments = [clock()]
        job = _job(args, side, work, folder)
        while len(moments) <= MOST_REPEATS and moments[-1] - moments[0] < SECONDS_PER_JOB:
            job()
            moments.append(clock())
    return np.diff(moments).tolist()


def _job(args: Namespace, side: Side, work: Work, folder: str) -> Callable[[], Any]:
    weights = _weights(args, side, work)
    source = args.cache / work.source
    if not side.is_ours and work.imgsz is None:
        return partial(_with_sahi, sahi_detector(weights, "cpu", SAHI_TILE, conf=0.25), source)
    model = YOLO(weights, task="detect")
    settings: dict[str, Any] = {"device": "cpu", "project": folder}
    settings |= {"imgsz": work.imgsz} if work.imgsz else {"zoom": 1}
    if side.is_ours:
        settings["fast"] = True  # any of our keys makes a stock model's call ours
    if source.suffix == ".yaml":
        return partial(model.val, data=source, **settings)
    return lambda: [len(result) for result in model.predict(source, stream=True, save=bool(work.imgsz), **settings)]


def sahi_detector(weights: str, device: str, tile: int, conf: float) -> Callable[[Any], Any]:
    """It takes a photo's path, or an RGB array."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    logging.getLogger("sahi").setLevel(logging.ERROR)
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", weights, confidence_threshold=conf, device=device, image_size=tile
    )
    slices = {"slice_height": tile, "slice_width": tile, "overlap_height_ratio": 0.2, "overlap_width_ratio": 0.2}
    return lambda image: get_sliced_prediction(image, model, **slices, verbose=0)


def _with_sahi(detect: Callable[[Any], Any], source: Path) -> None:
    if source.suffix == ".jpg":
        detect(str(source))
        return
    capture = cv2.VideoCapture(str(source))
    while (bgr := capture.read()[1]) is not None:
        detect(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))


def _weights(args: Namespace, side: Side, work: Work) -> str:
    """An export is made if the cache lacks it."""
    if not side.is_export:
        return args.weights
    digest = hashlib.sha256(Path(args.weights).read_bytes()).hexdigest()[:12]
    height, width = work.export_hw
    weights = args.cache / f"{digest}-{width}x{height}.pt"
    exported = weights.with_name(f"{weights.stem}{'_int8' * side.is_int8}_openvino_model")
    calibration = {"quantize": 8, "data": args.cache / VAL_DATA, "fraction": CALIBRATION_SHARE} if side.is_int8 else {}
    if not (exported / "metadata.yaml").exists():  # which is written last
        shutil.copyfile(args.weights, weights)
        YOLO(weights).export(format="openvino", imgsz=work.export_hw, device="cpu", **calibration)
        weights.unlink()
    return str(exported)


def _make_inputs(args: Namespace) -> None:
    """Whatever the cache lacks."""
    args.cache.mkdir(parents=True, exist_ok=True)
    images = [record.image for record in load_split(args.data, "val").records]
    for work in WORKS:
        source = args.cache / work.source
        if source.exists():
            continue
        if source.suffix == ".jpg":
            cv2.imwrite(str(source), _mosaic(images, work.size_wh))
        elif source.suffix == ".mp4":
            _cut_clip(args.videos / ("pan-1080p.mp4" if work.imgsz else "pan-4k.mp4"), source, work)
        elif source.suffix == ".yaml":
            as_yolo_text(args.data, source.parent, splits=("val",))
        else:
            source.mkdir()
            for number, image in enumerate(islice(cycle(images), FOLDER_IMAGES)):
                shutil.copyfile(image, source / f"{number:03}{image.suffix}")


def _mosaic(images: list[Path], size_wh: tuple[int, int]) -> np.ndarray:
    columns, rows = (-(-side // part) for side, part in zip(size_wh, COMMON_WH))
    parts = (cv2.resize(decode(image), COMMON_WH) for image in cycle(images))
    whole = np.vstack([np.hstack(list(islice(parts, columns))) for _ in range(rows)])
    return whole[: size_wh[1], : size_wh[0]]


def _cut_clip(video: Path, clip: Path, work: Work) -> None:
    frames = [(bgr, timing) for bgr, timing in islice(VideoReader(video), work.frames)]
    if frames[0][0].shape[1::-1] == work.size_wh and work.imgsz:
        shutil.copyfile(video, clip)
        return
    writer = VideoWriter(clip)
    for bgr, timing in frames:
        writer.write(np.ascontiguousarray(bgr[: work.size_wh[1], : work.size_wh[0]]), timing)
    writer.close()
