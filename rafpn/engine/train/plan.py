"""What a run decides from its data: the scale, the crop and the length."""

import math
from typing import Any

import numpy as np

from rafpn.data.records import Record
from rafpn.data.training.dataset import TrainingSet
from rafpn.data.training.sizing import SMALL, STRIDE, LabelSizes, choose_crop, choose_scale
from rafpn.engine.options import scale_of
from rafpn.media.scale import round_up
from rafpn.settings import AUTO, Settings

PIXELS_PER_OBJECT = 350e3  # that a fine-tune is shown
LEAST_PIXELS = 300e6
WARMUP_SHARE = 0.05
VAL_SHARE = 0.05  # of a run's time
VAL_COST = 0.5  # of a validated pixel, against a trained one
FRAME_PERCENTILES = (2, 50, 98)


def settle_scale(args: Any, labels: LabelSizes) -> None:
    """Replace `zoom=auto` and `crop=auto` in `args` by what the labels call for."""
    if args.zoom == AUTO:
        scale = choose_scale(labels)
        args.zoom = scale.zoom
        args.imgsz = max(scale.fit_wh)
    if args.crop == AUTO:
        args.crop = choose_crop(labels, scale_of(args))
    if args.zoom:  # the nearest thing that Ultralytics alone can use, should the checkpoint be opened without rafpn
        args.imgsz = round_up(np.median(labels.frame_sides) * args.zoom, STRIDE)


def settle_length(args: Any, dataset: TrainingSet, objects: int) -> None:
    """Set the epochs of `epochs=auto`."""
    pixels = max(PIXELS_PER_OBJECT * objects, LEAST_PIXELS)
    args.epochs = max(round(pixels / (len(dataset) * math.prod(dataset.size_wh))), 1)
    args.warmup_epochs = WARMUP_SHARE * args.epochs if args.warmup_epochs else 0


def val_period(args: Any, dataset: TrainingSet, val: list[Record]) -> int:
    """The epochs between two validations that keep them to a small share of the time."""
    scale = scale_of(args)
    val_pixels = sum(math.prod(scale.apply(record.size_wh)) for record in val)
    return math.ceil(VAL_COST * val_pixels / (VAL_SHARE * len(dataset) * math.prod(dataset.size_wh)))


def learnt_sizes(args: Any, labels: LabelSizes, classes: int) -> Settings:
    """What a checkpoint records of its training images."""
    return {
        "frame_sides": np.percentile(labels.frame_sides, FRAME_PERCENTILES, method="nearest").tolist(),
        "object_sizes": labels.class_sizes(scale_of(args), classes),
    }


def describe_scale(args: Any, labels: LabelSizes, origin: str) -> str:
    scale = f"zoom={args.zoom:g}" if args.zoom else f"imgsz={args.imgsz}"
    small, median = np.percentile(labels.sizes(scale_of(args)), (SMALL, 50))
    window = f"crop={args.crop}" if args.crop else "whole images"
    return f"{scale} ({origin}), where the small objects are {small:.0f} px and the median {median:.0f}; {window}"
