"""Deciding which sightings show one object.

Within a block of aligned photos, they must fall on the same spot. Between blocks, it is enough that they lie within
their error. Either way the closest are joined first, and no object gets two sightings from one photo.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

NEAREST = 8  # groups that one round tries to join a group with
OBJECT_HEIGHT = 1.5  # metres. The middle of a box shows a point up to this far above the ground.
MOST_SIZE_RATIO = 2.0  # between sightings of one object under two classes
# A distance costs up to 1. So a weak second box, or a box of another class, never takes the place of the right one.
WEAK_COST = 1.0
OTHER_CLASS_COST = 0.5
PARALLAX_COST = 0.05  # views from one side are joined first, and then tell the object's height


@dataclass(frozen=True)
class Marks:
    """S sightings on the ground, in metres."""

    points: np.ndarray  # (S, 3). With NaN, it is joined with nothing.
    leans: np.ndarray  # (S, 3) how the ray moves for each metre that it descends
    sizes: np.ndarray  # (S,)
    tolerances: np.ndarray  # (S,) how far it may lie from the same object in an aligned photo
    errors: np.ndarray  # (S,) and from the same object in any other. With NaN, only aligned photos count.
    views: np.ndarray  # (S,) its photo, video or raster
    blocks: np.ndarray  # (S,)
    classes: np.ndarray  # (S,)
    is_weak: np.ndarray  # (S,)


class Groups(NamedTuple):
    """The marks of each group so far, averaged."""

    points: np.ndarray
    leans: np.ndarray
    spreads: np.ndarray  # the sum of the squared differences of its leans from their mean
    heights: np.ndarray  # at which its rays come closest
    sizes: np.ndarray
    tolerances: np.ndarray
    errors: np.ndarray
    blocks: np.ndarray
    classes: np.ndarray
    is_weak: np.ndarray


# For pairs of groups: their distance as a share of the most that is allowed, and the cost that ranks them.
Distance = Callable[[Groups, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def join(marks: Marks) -> np.ndarray:
    """The number of each sighting's object, from 0 and without gaps."""
    labels = np.arange(len(marks.points))
    for distance, exclusive in ((_in_block, marks.views), (_between_blocks, marks.blocks)):
        joined_once = partial(_joined_once, marks, distance, exclusive)
        while len(labels) and (fewer := joined_once(labels)).max() < labels.max():
            labels = fewer
    return labels


def _in_block(groups: Groups, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From opposite sides, the rays to two neighbours also meet, but not at the height that each group's own do."""
    gaps = groups.points[a] - groups.points[b]
    parallax = groups.leans[a] - groups.leans[b]
    spreads = (parallax**2).sum(1)
    heights = _heights((gaps * parallax).sum(1), spreads)
    distances = np.linalg.norm(gaps - heights[:, None] * parallax, axis=1)
    tolerances = np.maximum(groups.tolerances[a], groups.tolerances[b])
    is_alike = _is_alike(groups, a, b) | (groups.classes[a] == groups.classes[b])
    is_possible = (groups.blocks[a] == groups.blocks[b]) & is_alike

    all_spreads = np.stack((spreads, groups.spreads[a], groups.spreads[b]))
    all_heights = np.stack((heights, groups.heights[a], groups.heights[b]))
    common_heights = _heights((all_spreads * all_heights).sum(0), all_spreads.sum(0))
    misses = np.sqrt(distances**2 + (all_spreads * (all_heights - common_heights) ** 2).sum(0))
    return np.where(is_possible, distances / tolerances, np.inf), misses / tolerances + PARALLAX_COST * np.sqrt(spreads)


def _between_blocks(groups: Groups, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distances = np.linalg.norm(groups.points[a] - groups.points[b], axis=1)
    shares = distances / np.maximum(groups.errors[a], groups.errors[b])
    is_same_spot = distances < np.minimum(groups.tolerances[a], groups.tolerances[b])
    is_possible = (groups.classes[a] == groups.classes[b]) | (is_same_spot & _is_alike(groups, a, b))
    return np.where(is_possible, shares, np.inf), shares


def _is_alike(groups: Groups, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(np.log(groups.sizes[a] / groups.sizes[b])) < np.log(MOST_SIZE_RATIO)


def _heights(products: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """By least squares, from the sums of offset times parallax, and of parallax squared."""
    return (products / (spreads + 1e-9)).clip(0, OBJECT_HEIGHT)


def _joined_once(marks: Marks, distance: Distance, exclusive: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each group joins at most one other, so that distances are always between up-to-date means."""
    groups = _averaged(marks, labels)
    placed = np.flatnonzero(np.isfinite(groups.points[:, 0]))
    if len(placed) < 2:
        return labels
    _, nearest = KDTree(groups.points[placed]).query(groups.points[placed], min(NEAREST + 1, len(placed)))
    a = np.repeat(placed, nearest.shape[1])
    b = placed[nearest.ravel()]
    shares, costs = distance(groups, a, b)
    is_near = (shares < 1) & (a != b)
    a, b, costs = a[is_near], b[is_near], costs[is_near]
    costs += OTHER_CLASS_COST * (groups.classes[a] != groups.classes[b])
    costs += WEAK_COST * (groups.is_weak[a] | groups.is_weak[b])

    seen_in: list[set[int]] = [set() for _ in groups.points]
    for label, view in zip(labels.tolist(), exclusive.tolist()):
        seen_in[label].add(view)
    leaders = np.arange(len(seen_in))
    is_busy = [False] * len(seen_in)
    order = costs.argsort(kind="stable")
    for first, second in zip(a[order].tolist(), b[order].tolist()):
        if seen_in[first].isdisjoint(seen_in[second]):
            if not is_busy[first] and not is_busy[second]:
                leaders[second] = first
            # One whose best partner is taken waits for the next round, rather than take a worse one.
            is_busy[first] = is_busy[second] = True
    return np.unique(leaders, return_inverse=True)[1][labels]


def _averaged(marks: Marks, labels: np.ndarray) -> Groups:
    counts = np.bincount(labels)
    strongest_first = np.lexsort((marks.is_weak, labels))
    leaders = strongest_first[np.searchsorted(labels[strongest_first], np.arange(len(counts)))]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, values) / counts

    points = np.column_stack([mean(axis) for axis in marks.points.T])
    leans = np.column_stack([mean(axis) for axis in marks.leans.T])
    parallax = marks.leans - leans[labels]
    spreads = np.bincount(labels, (parallax**2).sum(1))
    return Groups(
        points=points,
        leans=leans,
        spreads=spreads,
        heights=_heights(np.bincount(labels, ((marks.points - points[labels]) * parallax).sum(1)), spreads),
        sizes=mean(marks.sizes),
        tolerances=mean(marks.tolerances),
        errors=mean(marks.errors),
        blocks=marks.blocks[leaders],
        classes=marks.classes[leaders],
        is_weak=marks.is_weak[leaders],
    )
