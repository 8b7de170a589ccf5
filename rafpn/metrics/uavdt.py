"""The UAVDT toolkit, and beside it the three-class COCO AP that papers report."""

from dataclasses import replace

import numpy as np

from rafpn.data.formats.uavdt import sequence_of
from rafpn.metrics.boxes import Found, overlapping_pairs
from rafpn.metrics.curves import area_ap
from rafpn.metrics.matching import Matching, Rules
from rafpn.metrics.protocol import COCO_RULES, Protocol

RULES = Rules((0.7,), area_ap)


class Uavdt(Protocol):
    title, headline, unit = "UAVDT", "AP", 100
    ignores_classes = True
    cap = "every detection"

    def match(self) -> Matching:
        truths = self.truths[~self.truths.is_region]
        found = self._outside_regions(Found.of([image.without_repeats() for image in self.detections]))
        return Matching(
            replace(truths, classes=0 * truths.classes), replace(found, classes=0 * found.classes), 1, RULES
        )

    def match_as_coco(self) -> Matching:
        found = self._outside_regions(Found.of([image.best(self.max_det) for image in self.detections]))
        return Matching(self.truths[~self.truths.is_region], found, len(self.split.names), COCO_RULES)

    def compute(self) -> dict[str, float]:
        return _summary(self.overall.hits[0], len(self.matching.truths))

    def per_sequence(self) -> dict[str, dict[str, float]]:
        names, sequence = np.unique([sequence_of(record) for record in self.split.records], return_inverse=True)
        of_found, of_truths = sequence[self.matching.found.images], sequence[self.matching.truths.images]
        return {
            str(name): _summary(self.overall.hits[0, of_found == i], int((of_truths == i).sum()))
            for i, name in enumerate(names)
        }

    def extras(self) -> list[str]:
        return ["AP per sequence: " + ", ".join(f"{k} {v['AP']:.2f}" for k, v in self.per_sequence().items())]

    def _outside_regions(self, found: Found) -> Found:
        """Delete the detections that lie strictly inside one region."""
        regions = self.truths[self.truths.is_region]
        points = replace(found, xywh=found.xywh.clip(min=(-np.inf, -np.inf, 1e-6, 1e-6)))  # so that flat boxes overlap
        r, d, _ = overlapping_pairs(regions, points, 0.99)
        outer, inner = regions.xywh[r], found.xywh[d]
        inside = (inner[:, :2] > outer[:, :2]) & (inner[:, :2] + inner[:, 2:] < outer[:, :2] + outer[:, 2:])
        keep = np.ones(len(found), bool)
        keep[d[inside.all(1)]] = False
        return found[keep]


def _summary(hits: np.ndarray, truths: int) -> dict[str, float]:
    ap = 100 * area_ap(np.flatnonzero(hits) + 1, max(truths, 1))
    return {
        "AP": ap,
        "AP_rounded": round(ap, 2),
        "truths": truths,
        "detections_kept": len(hits),
        "true_positives": int(hits.sum()),
        "false_positives": int((~hits).sum()),
    }
