"""Average precision from the ranks of the true positives."""

import numpy as np

RECALL_LEVELS = np.arange(101) * 0.01  # the official scorers compare against these very floating-point products


def envelope(hit_ranks: np.ndarray) -> np.ndarray:
    """At each true positive, the highest precision at that rank or later. Ranks count from 1."""
    precision = np.arange(1, len(hit_ranks) + 1) / hit_ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def area_ap(hit_ranks: np.ndarray, truths: int) -> float:
    """The area under the envelope."""
    return float(envelope(hit_ranks).sum() / truths)


def sampled_ap(hit_ranks: np.ndarray, truths: int) -> float:
    """The envelope's mean over 101 recall levels, as COCO takes it."""
    reached_at = np.searchsorted(np.arange(1, len(hit_ranks) + 1) / truths, RECALL_LEVELS)
    return float(np.append(envelope(hit_ranks), 0)[reached_at].mean())
