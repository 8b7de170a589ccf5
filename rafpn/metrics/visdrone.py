"""The VisDrone2019-DET toolkit, quirks included."""

import numpy as np

from rafpn.metrics.boxes import Boxes, Found
from rafpn.metrics.curves import area_ap
from rafpn.metrics.matching import TEN_THRESHOLDS, Matching, Rules
from rafpn.metrics.protocol import Protocol

CAPS = (1, 10, 100, 500)
RULES = Rules(TEN_THRESHOLDS, area_ap, weigh_classes_by_images=True)


class VisDrone(Protocol):
    title, headline, unit = "VisDrone", "AP", 100
    cap = f"the first {CAPS[-1]} detections per image"

    def match(self) -> Matching:
        truths, found = self.truths[~self.truths.is_region], Found.of(self.detections)
        truths, found = truths[~self._in_regions(truths)], found[~self._in_regions(found)]
        places = np.arange(len(found)) - np.searchsorted(found.images, found.images)  # in file order, all classes
        self._places = places[places < CAPS[-1]]
        return Matching(truths, found[places < CAPS[-1]], len(self.split.names), RULES)

    def compute(self) -> dict[str, float]:
        whole = self.overall
        scores = {"AP": whole.mean(whole.ap), "AP50": whole.mean(whole.ap, 0.5), "AP75": whole.mean(whole.ap, 0.75)}
        for cap in CAPS:
            result = whole if cap == CAPS[-1] else self.matching.evaluate(subset=self._places < cap)
            scores[f"AR{cap}"] = result.mean(result.recall)
        return {key: self.unit * max(value, 0) for key, value in scores.items()}

    def _in_regions(self, boxes: Boxes) -> np.ndarray:
        regions = self.truths[self.truths.is_region]
        inside = np.zeros(len(boxes), bool)
        for image in np.unique(regions.images):
            rows, marked = (slice(*np.searchsorted(x.images, (image, image + 1))) for x in (boxes, regions))
            inside[rows] = half_covered(boxes.xywh[rows], regions.xywh[marked], self.split.records[image].size_wh)
        return inside


def half_covered(boxes_xywh: np.ndarray, regions_xywh: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Mask of the boxes that the toolkit deletes, because its pixel mask of the regions covers half of them.

    The regions' edges cut the image into a few rectangles, each wholly marked or not. Counting with those gives the
    mask's result without drawing it.
    """
    boxes, regions = (np.floor(x + 0.5).clip(min=1) for x in (boxes_xywh, regions_xywh))
    lengths, spans = [], []
    for axis, limit in enumerate(side or np.inf for side in size_wh):
        start, end = regions[:, axis] - 1, (regions[:, axis] + regions[:, axis + 2]).clip(max=limit)
        edges = np.unique([start, end])
        spans.append(((start[:, None] <= edges[:-1]) & (edges[1:] <= end[:, None])).astype(float))
        low = boxes[:, axis, None].clip(max=limit)
        high = (low + boxes[:, axis + 2, None]).clip(max=limit)
        lengths.append((np.minimum(high, edges[1:]) - np.maximum(low, edges[:-1])).clip(min=0))
    marked = spans[0].T @ spans[1] > 0
    return 2 * (lengths[0] @ marked * lengths[1]).sum(1) >= boxes[:, 2] * boxes[:, 3]
