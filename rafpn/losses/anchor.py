"""YOLOv5's assignment and loss (v6.0).

Shapes: B images, N boxes, L levels of H x W cells, K anchors per cell. Every box has 3 x K slots on a level (its own
cell and two neighbours, for each anchor), and a mask says which of them are positives.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rafpn.losses.targets import Targets
from rafpn.ops.boxes import complete_iou, cxcywh_to_xyxy, xyxy_to_cxcywh

MATCH_RATIO = 4.0  # the head can stretch an anchor no further
OBJECT_WEIGHTS_3 = (4.0, 1.0, 0.4)
OBJECT_WEIGHTS = (4.0, 1.0, 0.25, 0.06, 0.02)


def matches_anchor(sizes_wh: Tensor, anchor_wh: Tensor) -> Tensor:
    """Mask (N, K): neither side of the box differs from the anchor's by `MATCH_RATIO` or more."""
    ratio = sizes_wh[:, None] / anchor_wh
    return ratio.maximum(1 / ratio).amax(2) < MATCH_RATIO


def assign_cells(centres: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """For centres (N, 2) in cells: its own cell and the nearer neighbours in x and y (N, 3, 2), and which exist."""
    x, y = centres[:, 0].floor().clamp(0, width - 1), centres[:, 1].floor().clamp(0, height - 1)
    step_x, step_y = (centres[:, 0] - x - 0.5).sign(), (centres[:, 1] - y - 0.5).sign()
    next_x, next_y = (x + step_x).clamp(0, width - 1), (y + step_y).clamp(0, height - 1)
    cells = torch.stack((x, y, next_x, y, x, next_y), 1).view(-1, 3, 2)
    return cells, torch.stack((torch.ones_like(x, dtype=torch.bool), next_x != x, next_y != y), 1)


def anchor_loss(
    maps: list[Tensor], targets: Targets, anchor_wh: Tensor, strides: list[float], class_weights: Tensor | None = None
) -> Tensor:
    """The box, object and class terms (3,), summed over levels, before gains.

    `maps` are the head's raw (B, K * (5 + classes), H, W) outputs, and `anchor_wh` is (L, K, 2) in pixels.
    """
    object_weights = OBJECT_WEIGHTS_3 if len(maps) == 3 else OBJECT_WEIGHTS
    terms = []
    for level, (logits, stride) in enumerate(zip(maps, strides)):
        box, obj, cls = _level_loss(logits, targets, anchor_wh[level].float(), stride, class_weights)
        terms.append(torch.stack((box, obj * object_weights[min(level, len(object_weights) - 1)], cls)))
    return torch.stack(terms).sum(0)


def _level_loss(
    raw: Tensor, targets: Targets, anchor_wh: Tensor, stride: float, class_weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    _, channels, height, width = raw.shape
    anchors = len(anchor_wh)
    logits = raw.permute(0, 2, 3, 1).reshape(-1, channels // anchors)  # rows ordered image, y, x, anchor

    centres, sizes = xyxy_to_cxcywh(targets.boxes_xyxy).chunk(2, 1)
    cells, exists = assign_cells(centres / stride, height, width)
    positive = exists[:, :, None] & matches_anchor(sizes, anchor_wh)[:, None]  # (N, 3, K)
    cell_rows = (targets.images[:, None] * height + cells[..., 1].long()) * width + cells[..., 0].long()
    rows = (cell_rows[..., None] * anchors + torch.arange(anchors, device=raw.device)).flatten()
    slots = logits.index_select(0, rows).float().view(*positive.shape, logits.shape[1])
    share = positive / positive.sum().clamp(min=1)

    offset, size = (2 * slots[..., :4].sigmoid()).chunk(2, -1)
    predicted = torch.cat((offset - 0.5 + cells[:, :, None], size.square() * anchor_wh / stride), -1)
    iou = complete_iou(cxcywh_to_xyxy(predicted), targets.boxes_xyxy[:, None, None] / stride)
    box = ((1 - iou) * share).sum()

    # A target of -1 marks the anchors that no box claimed.
    claims = torch.where(positive, iou.detach().clamp(min=0), -1).flatten()
    object_target = claims.new_full((len(logits),), -1).scatter_reduce_(0, rows, claims, "amax")
    counts = (object_target.view(-1, anchors) >= 0) | ~targets.ignored_cells(raw, stride).reshape(-1, 1)
    obj = F.binary_cross_entropy_with_logits(logits[:, 4].float(), object_target.clamp(min=0), counts.flatten().float())

    class_logits = slots[..., 5:]
    if class_logits.shape[-1] == 1:
        return box, obj, torch.zeros_like(box)
    is_class = targets.classes[:, None, None, None] == torch.arange(class_logits.shape[-1], device=raw.device)
    cross_entropy = F.binary_cross_entropy_with_logits(
        class_logits, is_class.expand_as(class_logits).float(), class_weights, reduction="none"
    )
    return box, obj, (cross_entropy.mean(-1) * share).sum()
