"""Which photos overlap, and the ties between them: marks that both show."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from rafpn.geo import earth
from rafpn.geo.camera import EAST, LOG_HEIGHT, Cameras
from rafpn.geo.features import MOST_LEAN, Features, as_xy, match_features

NEAREST = 48  # photos, among which a photo's neighbours are chosen
SECTORS = 6  # it takes the nearest in each direction, and so finds the next line however dense its own is
TIES = 32  # kept for each pair
LEAST_TIES = 12
FEW_FEATURES = 320  # match in a sixth of the time, and on most ground give all the ties that are kept
TOLERANCE = 0.025  # radians, between a tie and where a shift, turn and scaling of the other photo puts it
MOST_SCALING = 3
GPS_SLACK = 4  # standard deviations


class Link(NamedTuple):
    """Two photos with the same ground. Offsets are as the cameras' poses give them, which may be wrong."""

    first: int
    second: int
    first_pixels: np.ndarray  # (TIES,), repeated where there are fewer
    second_pixels: np.ndarray
    turn: complex  # turns and scales the second's offsets into the first's
    baseline: complex  # where the content puts the second camera, among the first's offsets


def overlapping_pairs(cameras: Cameras) -> set[tuple[int, int]]:
    """A few for each photo, so that their number grows as the photos' does."""
    outlines = cameras.footprints(MOST_LEAN)
    middles = outlines.mean(1, keepdims=True)
    radii = np.abs(outlines - middles).mean(1)
    centres = cameras.to_points(middles)[:, 0]
    # A thermal or zoomed twin is the nearest photo of all, and the least likely to match.
    _, kinds = np.unique(
        np.column_stack((np.abs(cameras.sizes), cameras.focals.round(-2))), axis=0, return_inverse=True
    )
    groups = [np.flatnonzero(cameras.has_position & (kinds.ravel() == kind)) for kind in np.unique(kinds)]
    pairs = set()
    for group in [*groups, np.flatnonzero(cameras.has_position)] if len(groups) > 1 else groups:
        if len(group) < 2:
            continue
        _, nearest = KDTree(centres[group]).query(centres[group], min(NEAREST, len(group)))
        for photo, following, others in zip(group.tolist(), np.roll(group, -1), group[nearest]):
            others = others[others != photo]
            bearings = np.angle(earth.to_offsets(centres[others] - centres[photo], cameras.compasses[photo]))
            _, firsts = np.unique(np.floor(bearings / (2 * np.pi) * SECTORS) % SECTORS, return_index=True)
            chosen = np.append(others[firsts], following)
            overlaps = np.linalg.norm(centres[chosen] - centres[photo], axis=1) < radii[chosen] + radii[photo]
            pairs |= {(min(photo, other), max(photo, other)) for other in chosen[overlaps].tolist()}
    return pairs


def link(cameras: Cameras, pair: tuple[int, int], first: Features, second: Features) -> Link | None:
    """None unless enough matches agree on one placing that GPS allows."""
    quick = _link(cameras, pair, first.best(FEW_FEATURES), second.best(FEW_FEATURES), TIES)
    return quick or _link(cameras, pair, first, second, LEAST_TIES)


def _link(cameras: Cameras, pair: tuple[int, int], first: Features, second: Features, least_ties: int) -> Link | None:
    pixels = np.stack(match_features(first, second))
    if pixels.shape[1] < least_ties:
        return None
    both = cameras[list(pair)]
    rays = both.rays(pixels)
    tolerance = TOLERANCE * np.median(rays.stretch[0])
    matrix, _ = cv2.estimateAffinePartial2D(
        as_xy(rays.ground[1]), as_xy(rays.ground[0]), ransacReprojThreshold=tolerance, maxIters=500
    )
    if matrix is None:
        return None
    turn, baseline = matrix[0, ::2] + 1j * matrix[1, ::2]
    misses = rays.ground[0] - (turn * rays.ground[1] + baseline)
    if (np.abs(misses) < tolerance).sum() < least_ties or not _is_plausible(both, turn, baseline):
        return None
    # What is higher or lower than the rest, as the ground is beside trees, is off along the baseline only.
    misses = misses * np.exp(-1j * np.angle(baseline))
    fits = np.flatnonzero((np.abs(misses.imag) < tolerance) & (np.abs(misses.real) < tolerance + abs(baseline)))
    fits = fits[misses.real[fits].argsort(kind="stable")]
    kept = fits[np.linspace(0, len(fits) - 1, TIES).round().astype(int)]
    return Link(*pair, pixels[0, kept], pixels[1, kept], turn, baseline)


def _is_plausible(both: Cameras, turn: complex, baseline: complex) -> bool:
    """Landing gear, an overlay and the sun's glint match in photos from any two places, as if the drone stood still."""
    flown = np.linalg.norm(both.origins[0] - both.origins[1])
    slack = GPS_SLACK * both.stds[:, EAST].max()
    if abs(baseline) * MOST_SCALING < flown - slack or not abs(turn) > 0:
        return False
    if not np.isfinite(both.stds[:, LOG_HEIGHT]).all():
        return True
    return abs(baseline) / MOST_SCALING < flown + slack and abs(np.log(abs(turn))) < np.log(MOST_SCALING)
