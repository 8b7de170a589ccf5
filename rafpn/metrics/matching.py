"""Matching detections to truths, for all images and classes at once.

Shapes: C classes, T thresholds, D detections.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rafpn.data.records import ANY_CLASS
from rafpn.metrics.boxes import Found, Truths, overlapping_pairs

TEN_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
ANY_AREA = (0.0, np.inf)


@dataclass(frozen=True)
class Rules:
    """Where the protocols' matching and averaging differ."""

    thresholds: tuple[float, ...]
    average_precision: Callable[[np.ndarray, int], float]
    weigh_classes_by_images: bool = False
    every_ignored_truth_is_a_region: bool = False  # else one of the wrong size excuses a single detection, by IoU
    id_zero_is_no_hit: bool = False


@dataclass(frozen=True)
class Evaluation:
    """Results as fractions. A class with no truths has a weight of zero."""

    thresholds: tuple[float, ...]
    ap: np.ndarray  # (C, T)
    recall: np.ndarray  # (C, T)
    truths: np.ndarray  # (C,)
    weights: np.ndarray  # (C,)
    hits: np.ndarray  # (T, D) true positives, in the order of `Matching.found`
    counted: np.ndarray  # (T, D) true and false positives

    def mean(self, table: np.ndarray, threshold: float | None = None, only_class: int | None = None) -> float:
        """`ap` or `recall` over classes and thresholds, or for one of either. It is -1 where there is no truth."""
        weights = self.weights if only_class is None else self.weights * (np.arange(len(table)) == only_class)
        by_class = table.mean(1) if threshold is None else table[:, self.thresholds.index(threshold)]
        return float(by_class @ weights / weights.sum()) if weights.any() else -1.0


class Matching:
    """The overlaps of a split's truths and detections, from which any size range or subset can be scored."""

    def __init__(self, truths: Truths, found: Found, classes: int, rules: Rules) -> None:
        self.order = np.lexsort((-found.scores, found.classes))  # stable: ties stay in image and file order
        self.truths, self.found, self.classes, self.rules = truths, found[self.order], classes, rules
        self._class_starts = np.searchsorted(self.found.classes, np.arange(classes + 1))

        t, d, shared = overlapping_pairs(truths, self.found, min(rules.thresholds))
        same = (truths.classes[t] == self.found.classes[d]) | (truths.classes[t] == ANY_CLASS)
        t, d, shared = t[same], d[same], shared[same]
        self._iod = shared / self.found.areas[d]
        iou = shared / (truths.xywh[t, 2] * truths.xywh[t, 3] + self.found.areas[d] - shared)
        overlap = np.where(truths.is_region[t], self._iod, iou)
        preference = np.lexsort((-t, -overlap, d))  # each detection's best truth first; the later one on a tie
        self._t, self._d, self._overlap, self._iod = (x[preference] for x in (t, d, overlap, self._iod))

    def evaluate(self, areas: tuple[float, float] = ANY_AREA, subset: np.ndarray | None = None) -> Evaluation:
        """Score the truths whose area is in a range, ends included. `subset` masks the detections, as given."""
        truths, found, rules = self.truths, self.found, self.rules
        scored = ~truths.is_region & (truths.areas >= areas[0]) & (truths.areas <= areas[1])
        present = np.ones(len(found), bool) if subset is None else subset[self.order]
        in_range = present & (found.areas >= areas[0]) & (found.areas <= areas[1])
        counts = np.bincount(truths.classes[scored], minlength=self.classes)

        ap, recall = np.zeros((2, self.classes, len(rules.thresholds)))
        hits, counted = np.zeros((2, len(rules.thresholds), len(found)), bool)
        to_scored, to_ignored = (np.flatnonzero(present[self._d] & side[self._t]) for side in (scored, ~scored))
        for i, threshold in enumerate(rules.thresholds):
            pairs = to_scored[self._overlap[to_scored] >= threshold]
            pairs = pairs[greedy_match(self._d[pairs], self._t[pairs])]
            hits[i, self._d[pairs]] = True
            counted[i] = in_range
            counted[i, self._excused(to_ignored[~hits[i, self._d[to_ignored]]], threshold)] = False
            if rules.id_zero_is_no_hit:
                hits[i, self._d[pairs[truths.has_id_zero[self._t[pairs]]]]] = False
            counted[i] |= hits[i]
            for c in np.flatnonzero(counts):
                span = slice(*self._class_starts[c : c + 2])
                ranks = np.flatnonzero(hits[i, span][counted[i, span]]) + 1
                ap[c, i], recall[c, i] = rules.average_precision(ranks, counts[c]), len(ranks) / counts[c]

        weights = (counts > 0).astype(int)
        if rules.weigh_classes_by_images:
            holders = np.unique(truths.images[scored] * self.classes + truths.classes[scored])
            weights = np.bincount(holders % self.classes, minlength=self.classes)
        return Evaluation(rules.thresholds, ap, recall, counts, weights, hits, counted)

    def _excused(self, pairs: np.ndarray, threshold: float) -> np.ndarray:
        """The detections that these pairs with ignored truths save from being false positives."""
        if self.rules.every_ignored_truth_is_a_region:
            return self._d[pairs[self._iod[pairs] >= threshold]]
        pairs = pairs[self._overlap[pairs] >= threshold]
        t, d = self._t[pairs], self._d[pairs]
        never_used_up = len(self.truths) + np.arange(len(t))
        return d[greedy_match(d, np.where(self.truths.is_region[t], never_used_up, t))]


def greedy_match(detections: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """The pairs that result when detections, in turn, each take their first truth that is still free.

    Pairs come sorted by detection, then by its preference. A detection's first choice is final once no earlier
    detection still wants that truth, so each round settles a match in every cluster of boxes.
    """
    pairs, matched = np.arange(len(detections)), []
    while len(pairs):
        d, t = detections[pairs], truths[pairs]
        starts = np.append(True, d[1:] != d[:-1])
        earliest = np.full(t.max() + 1, d[-1])
        np.minimum.at(earliest, t, d)
        final = starts & (earliest[t] == d)
        matched.append(pairs[final])
        earliest[t[final]] = -1  # taken
        pairs = pairs[~final[starts][starts.cumsum() - 1] & (earliest[t] >= 0)]
    return np.concatenate([pairs, *matched])
