"""From a head's output to one image's detections, with no limit on time or on candidates."""

import torch
from torch import Tensor
from torchvision.ops import nms

from rafpn.ops.boxes import cxcywh_to_xyxy
from rafpn.ops.gpu_paths import is_exporting

CHUNK = 4096  # candidates per round, which bounds the quadratic cost of one call
FEW = 400


def suppress(boxes_xyxy: Tensor, scores: Tensor, classes: Tensor, iou: float, limit: int) -> Tensor:
    """Indices of the `limit` best boxes that survive per-class NMS, best first.

    A box's fate depends only on better ones. So candidates go through in chunks, best first, until enough survive,
    and the result is exactly that of one pass over all of them.
    """
    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    for chunk in order.split(max(CHUNK, limit)):
        rivals = torch.cat((kept, chunk))
        kept = rivals[survivors(boxes_xyxy[rivals], classes[rivals], iou)]
        if len(kept) >= limit:
            break
    return kept[:limit]


def survivors(ranked_xyxy: Tensor, classes: Tensor, iou: float) -> Tensor:
    """Mask of the survivors among boxes that come best first."""
    count = classes.shape[0]
    priority = -torch.arange(count, device=classes.device, dtype=torch.float32)
    survives = torch.zeros_like(classes)
    if not is_exporting() and classes.is_cpu and not 0 < count <= FEW:  # the cost is in the pairs: split by class
        for members in (torch.where(classes == c)[0] for c in classes.unique()):
            survives[members[nms(ranked_xyxy[members], priority[members], iou)]] = 1
    elif is_exporting() or count:  # the cost is in the calls: move the classes apart, and make one
        boxes = (
            ranked_xyxy if is_exporting() or classes.is_mps else ranked_xyxy.double()
        )  # to keep fractions of a pixel
        kept = nms(boxes + classes[:, None] * (boxes.max() - boxes.min() + 1), priority.to(boxes.dtype), iou)
        survives = survives.scatter(0, kept, torch.ones_like(kept))
    return survives > 0


def above(prediction: Tensor, conf: float) -> Tensor:
    """The columns of a (4 + classes, A) prediction in which some class scores over `conf`, in float32."""
    return prediction[:, prediction[4:].amax(0).float() > conf].float()


def select_detections(
    prediction: Tensor,
    *,
    conf: float,
    iou: float,
    limit: int,
    classes: list[int] | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
) -> Tensor:
    """Detections (D, 6) as x1, y1, x2, y2, score, class, best first.

    `prediction` is (4 + classes, A): centre, size and class scores. With `multi_label`, a box may stand for several
    classes.
    """
    rows = above(prediction, conf).T
    if multi_label:
        picked, labels = torch.where(rows[:, 4:] > conf)
    else:
        picked, labels = torch.arange(len(rows), device=rows.device), rows[:, 4:].argmax(1)
    usable = rows[:, :4].isfinite().all(1)[picked]
    if classes is not None:
        usable &= torch.isin(labels, labels.new_tensor(classes))
    picked, labels = picked[usable], labels[usable]
    boxes, scores = cxcywh_to_xyxy(rows[:, :4])[picked], rows[picked, 4 + labels]
    kept = suppress(boxes, scores, torch.zeros_like(labels) if agnostic else labels, iou, limit)
    return torch.cat((boxes[kept], scores[kept, None], labels[kept, None]), 1)
