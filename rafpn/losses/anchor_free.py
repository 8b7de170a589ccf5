"""The loss of Ultralytics' `Detect` head, with ignore regions and float32 coordinates.

Shapes: B images, A cells over all levels, S slots for positives.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from rafpn.losses.targets import Targets
from rafpn.losses.task_aligned import Assignment
from rafpn.ops.boxes import complete_iou
from rafpn.ops.grids import cell_centres, side_distances

Assigner = Callable[[Tensor, Tensor], Assignment]  # class logits (B, A, classes), boxes (B, A, 4) in pixels


def anchor_free_loss(
    box_logits: Tensor,
    class_logits: Tensor,
    pyramid: list[Tensor],
    strides: Tensor,
    targets: Targets,
    assigner: Assigner,
    class_weights: Tensor | None = None,
) -> Tensor:
    """The CIoU, class and side-distance terms (3,), before gains.

    `box_logits` is (B, 4 * bins, A) and `class_logits` (B, classes, A). `pyramid` gives the levels' sizes.
    """
    centres, cell_strides = cell_centres(pyramid, strides)
    with torch.no_grad():
        all_boxes = _boxes(centres.T, side_distances(box_logits).transpose(1, 2)) * cell_strides[:, None]
        positives = assigner(class_logits.transpose(1, 2), all_boxes)
    image, cell = positives.cells // len(cell_strides), positives.cells % len(cell_strides)
    total = positives.scores.sum().clamp(min=1)
    share = positives.scores / total

    # BCE(x, t) = softplus(x) - t·x, and t is zero away from the positives.
    ignored = torch.cat([targets.ignored_cells(x, stride).flatten(1) for x, stride in zip(pyramid, strides)], 1)
    claimed = (
        torch.zeros_like(ignored, dtype=torch.long).flatten().scatter_add_(0, positives.cells, positives.used.long())
    )
    counts = ~ignored | claimed.view_as(ignored).bool()
    weights = torch.ones_like(class_logits[0, :, 0], dtype=torch.float32) if class_weights is None else class_weights
    classes = targets.classes[positives.boxes]
    everywhere = ((F.softplus(class_logits.float()) * counts[:, None]).sum((0, 2)) * weights).sum()
    cls = everywhere / total - (class_logits[image, classes, cell].float() * weights[classes] * share).sum()

    centre, stride = centres.T[cell], cell_strides[cell, None]
    logits = box_logits[image, :, cell].float()  # (S, 4 * bins)
    distances = side_distances(logits[..., None])[..., 0]
    truth = targets.boxes_xyxy[positives.boxes] / stride
    box = ((1 - complete_iou(_boxes(centre, distances), truth)) * share).sum()

    true_distances = torch.cat((centre - truth[:, :2], truth[:, 2:] - centre), 1)
    if logits.shape[1] > 4:
        error = _distribution_focal_loss(logits.unflatten(1, (4, -1)), true_distances)
    else:  # L1, as a share of the input's width or height
        pixels = (distances - true_distances).abs() * stride / strides[0]
        error = torch.cat((pixels[:, 0::2] / pyramid[0].shape[3], pixels[:, 1::2] / pyramid[0].shape[2]), 1)
    return torch.stack((box, cls, (error.mean(1) * share).sum()))


def _boxes(centres: Tensor, distances: Tensor) -> Tensor:
    return torch.cat((centres - distances[..., :2], centres + distances[..., 2:]), -1)


def _distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy (S, 4) of logits (S, 4, bins) with a distance shared between its two nearest bins."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    weights = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(weights * logits.log_softmax(2)).sum(2)
