"""Turning a run's arguments into its training set, and telling the user what they imply."""

import math
import multiprocessing
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from ultralytics.utils import LOGGER

from rafpn.data.records import Record
from rafpn.data.training.dataset import TrainingSet
from rafpn.data.training.windows import Augmentation
from rafpn.engine.options import scale_of
from rafpn.media.scale import round_up
from rafpn.ops import gpu_paths

VANISHING, COMFORTABLE = 2, 8  # an object's shorter side, in pixels
DEVICE_SHARE, RAM_SHARE = 0.25, 0.4  # of the free memory that decoded images may take
ASKED_RAM_SHARE = 0.7  # with `cache=ram`
CGROUP_LIMITS = {"": ("/sys/fs/cgroup", "memory.max"), "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")}
UNSUPPORTED = {
    "cutmix": "use mosaic, mixup or cropmix",
    "copy_paste": "it needs masks",
    "augmentations": "windows are drawn on the training device, where Albumentations does not run",
}


def build_training_set(records: list[Record], args: Any, stride: int) -> TrainingSet:
    scale = scale_of(args)
    augmentation = {field.name: getattr(args, field.name) for field in fields(Augmentation)}
    width, height = (round_up(side, stride) for side in np.max([scale.apply(r.size_wh) for r in records], 0))
    if args.crop:
        size_wh = (min(round_up(args.crop, stride), max(width, height)),) * 2
    else:  # a mosaic fills a square. Single images take the smallest window that holds them all.
        size_wh = (width, height) if args.rect or not args.mosaic else scale.fit_wh
    if args.rect:
        augmentation |= {"mosaic": 0.0, "mixup": 0.0}
    return TrainingSet(records, scale, size_wh, bool(args.crop), Augmentation(**augmentation))


def keep_decoded(dataset: TrainingSet, device: torch.device, ranks: int, insists: bool = False) -> Tensor | None:
    """Decode all images now, if they fit. Returns their atlas if that is on the training device."""
    store = dataset.store
    may_use_gpu = device.type == "cuda" and gpu_paths.enabled()
    on_accelerator = may_use_gpu and store.bytes <= DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
    if not on_accelerator and store.bytes * ranks > (ASKED_RAM_SHARE if insists else RAM_SHARE) * free_ram():
        LOGGER.info(f"train: streaming the images, which would take {store.bytes / 2**30:.1f} GiB decoded")
        return None
    LOGGER.info(f"train: {store.bytes / 2**30:.1f} GiB of decoded images on {device if on_accelerator else 'cpu'}")
    dataset.on_device = on_accelerator or device.type == "cpu"
    if dataset.on_device:
        return store.load_all(device)
    start_method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    store.load_for_workers(are_forked=start_method == "fork")
    return None


def free_ram() -> int:
    """In bytes. A container or a cluster's job may be allowed far less than the machine has free."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, name = CGROUP_LIMITS.get(controllers, ("", ""))
            files = (Path(root + str(folder), name) for folder in (Path(group), *Path(group).parents) if name)
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)


def advise(dataset: TrainingSet, object_wh: np.ndarray, args: Any) -> None:
    """`object_wh` is (N, 2), at the training scale."""
    for key, reason in UNSUPPORTED.items():
        if getattr(args, key, None):
            LOGGER.warning(f"{key}= has no effect in rafpn's training: {reason}.")
    if args.cache == "disk":
        LOGGER.warning("cache=disk acts as cache=True: rafpn writes nothing into a data set.")

    sides = object_wh.min(1)
    if vanishing := int((sides <= VANISHING).sum()):
        ratio = float(np.median([source.ratio for source in dataset.sources]))
        needed = math.ceil(4 * ratio * COMFORTABLE / np.median(sides[sides <= VANISHING])) / 4
        zoom = min(needed, 1 if ratio < 1 else min(2 * math.ceil(ratio), 16))
        (LOGGER.warning if vanishing >= 0.05 * len(sides) else LOGGER.info)(
            f"{vanishing / len(sides):.1%} of the objects ({vanishing:,}) are {VANISHING} px or less across at this "
            f"scale. They are kept, but hard to learn. zoom={zoom:g} would show them "
            f"{zoom / ratio:.1f} times as large."
        )
