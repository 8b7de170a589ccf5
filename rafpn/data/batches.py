"""The labels of a batch, under Ultralytics' keys, with ignore regions beside them.

Boxes are centre and size, as shares of the input. `bboxes`, `cls` and `batch_idx` describe the objects, and
`region_bboxes` and `region_idx` the ignore regions.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rafpn.data.records import ANY_CLASS
from rafpn.losses.targets import Targets
from rafpn.ops.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh


def collate_labels(labels: list[tuple[np.ndarray, np.ndarray]], size_wh: tuple[int, int]) -> dict[str, Tensor]:
    """From each image's boxes (x1, y1, x2, y2 in input pixels) and classes."""
    boxes = xyxy_to_cxcywh(torch.from_numpy(np.concatenate([xyxy for xyxy, _ in labels]) / (size_wh * 2))).float()
    classes = torch.from_numpy(np.concatenate([classes for _, classes in labels]))
    images = torch.from_numpy(np.repeat(np.arange(len(labels)), [len(classes) for _, classes in labels])).float()
    region = classes == ANY_CLASS
    return {
        "bboxes": boxes[~region],
        "cls": classes[~region, None].float(),
        "batch_idx": images[~region],
        "region_bboxes": boxes[region],
        "region_idx": images[region],
    }


def read_targets(batch: dict[str, Any], size_wh: tuple[int, int], device: torch.device) -> Targets:
    """Ultralytics' own batches, which have no regions, work too."""

    def in_pixels(shares: Tensor) -> Tensor:
        corners = cxcywh_to_xyxy(shares.to(device).float().view(-1, 4)).unbind(1)
        return torch.stack([corner * side for corner, side in zip(corners, size_wh * 2)], 1)

    def indices(values: Tensor) -> Tensor:
        return values.to(device).long().flatten()

    return Targets(
        in_pixels(batch["bboxes"]),
        indices(batch["cls"]),
        indices(batch["batch_idx"]),
        in_pixels(batch.get("region_bboxes", batch["bboxes"][:0])),
        indices(batch.get("region_idx", batch["batch_idx"][:0])),
    )
