"""A whole split's truths and detections as flat arrays, and the pairs of them that overlap.

Boxes are x, y, w, h in double precision, with no "+1" and no clipping.
"""

from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from rafpn.data.records import Detections, Record, Role

PAIRS_AT_ONCE = 1_000_000
B = TypeVar("B", bound="Boxes")


@dataclass(frozen=True)
class Boxes:
    """Rows of all images, in image order and then file order."""

    images: np.ndarray
    xywh: np.ndarray
    classes: np.ndarray
    areas: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self: B, rows: np.ndarray) -> B:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def in_image(self: B, image: int) -> B:
        return self[np.arange(*np.searchsorted(self.images, (image, image + 1)))]


@dataclass(frozen=True)
class Truths(Boxes):
    is_region: np.ndarray
    has_id_zero: np.ndarray

    @classmethod
    def of(cls, records: list[Record]) -> "Truths":
        roles = np.concatenate([r.roles for r in records])
        truths = cls(
            np.repeat(np.arange(len(records)), [len(r.classes) for r in records]),
            np.concatenate([r.boxes_xywh for r in records], dtype=float),
            np.concatenate([r.classes for r in records]),
            np.concatenate([r.boxes_xywh[:, 2:].prod(1) if r.areas is None else r.areas for r in records]),
            roles == Role.REGION,
            np.concatenate([np.zeros_like(r.roles, bool) if r.has_id_zero is None else r.has_id_zero for r in records]),
        )
        return truths[roles != Role.UNSCORED]


@dataclass(frozen=True)
class Found(Boxes):
    scores: np.ndarray

    @classmethod
    def of(cls, detections: list[Detections]) -> "Found":
        xywh = np.concatenate([d.boxes_xywh for d in detections], dtype=float)
        return cls(
            np.repeat(np.arange(len(detections)), [len(d.scores) for d in detections]),
            xywh,
            np.concatenate([d.classes for d in detections]),
            xywh[:, 2] * xywh[:, 3],
            np.concatenate([d.scores for d in detections], dtype=float),
        )


def overlapping_pairs(truths: Boxes, found: Boxes, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Truth, detection and intersection area of the pairs in one image where that is `least` of the detection or more.

    Such a detection starts in a narrow range of x around the truth, so a sorted sweep replaces the all-pairs matrix.
    """
    left, top, width, height = np.ascontiguousarray(truths.xywh.T)
    x, y, w, h = np.ascontiguousarray(found.xywh.T)
    order = np.lexsort((x, found.images))
    keys = found.images[order] + 1j * x[order]  # complex numbers compare by real part, then by imaginary part
    first = np.searchsorted(keys, truths.images + 1j * (left - width * (1 / least - 1) - 1))
    counts = np.searchsorted(keys, truths.images + 1j * (left + width), "right") - first

    parts = []
    cuts = np.searchsorted(counts.cumsum(), np.arange(PAIRS_AT_ONCE, counts.sum(), PAIRS_AT_ONCE))
    for rows in np.split(np.arange(len(truths)), cuts):
        t = np.repeat(rows, counts[rows])
        d = order[np.arange(len(t)) + np.repeat(first[rows] - (counts[rows].cumsum() - counts[rows]), counts[rows])]
        rise = np.minimum((top + height)[t], (y + h)[d]) - np.maximum(top[t], y[d])
        near = rise > 0
        t, d, rise = t[near], d[near], rise[near]
        shared = rise * (np.minimum(left[t] + width[t], x[d] + w[d]) - np.maximum(left[t], x[d]))
        enough = (shared > 0) & (shared >= (least - 1e-9) * found.areas[d])
        parts.append((t[enough], d[enough], shared[enough]))
    t, d, shared = map(np.concatenate, zip(*parts))
    return t, d, shared
