"""Marks on the ground that can be recognised in another photo."""

from typing import NamedTuple

import cv2
import numpy as np

from rafpn.geo.camera import HEADING, Cameras, cast
from rafpn.media.images import shrink_to_fit

PIXELS = 200_000  # of the picture that is searched
SOURCE_SIDE = 720
MOST_FEATURES = 800
CELLS = 80  # each gets its share of the features, or a wood would leave none for the ground beside it
MOST_LEAN = 2.5  # further off, an oblique photo shows the ground too coarsely
GRID = 17
BORDER = 16
DESCRIPTOR_BITS = 256
CLEAR_BEST = 0.8  # a match counts if it is this much nearer than the next


class Features(NamedTuple):
    """Best first, in such a way that the first few cover the photo."""

    pixels: np.ndarray  # (F,) x plus i times y, in the photo
    descriptors: np.ndarray  # (F, 32) bytes

    def best(self, count: int) -> "Features":
        return Features(self.pixels[:count], self.descriptors[:count])


NO_FEATURES = Features(np.zeros(0, np.complex64), np.zeros((0, DESCRIPTOR_BITS // 8), np.uint8))


def find_features(bgr: np.ndarray, camera: Cameras) -> Features:
    """ORB, on the ground as seen from above, so that oblique photos from opposite sides look alike.

    `bgr` may be a shrunken copy of the photo of this one camera.
    """
    shares = np.linspace(0, 1, GRID)
    (size,) = camera.sizes
    pixels = (shares * size.real + 1j * shares[:, None] * size.imag).ravel()
    pose = camera.poses.copy()
    pose[:, HEADING] = 0
    lean = cast(pose, camera.on_sensor(pixels[None])).lean[0]
    is_near = np.abs(lean) < MOST_LEAN
    if is_near.sum() < 3 * GRID or min(size.real, size.imag) < 2 * BORDER:
        return NO_FEATURES
    from_above = as_xy(lean[is_near].conj())
    from_above -= from_above.min(0)
    from_above *= np.sqrt(PIXELS / from_above.max(0).prod())
    to_above, _ = cv2.findHomography(as_xy(pixels[is_near]), from_above)

    grey = cv2.cvtColor(shrink_to_fit(bgr, SOURCE_SIDE), cv2.COLOR_BGR2GRAY)
    to_source = np.diag([size.real / grey.shape[1], size.imag / grey.shape[0], 1])
    canvas = cv2.warpPerspective(grey, to_above @ to_source, from_above.max(0).astype(int))
    mask = cv2.fillConvexPoly(np.zeros_like(canvas), cv2.convexHull(from_above.astype(np.int32)), 255)
    mask = cv2.erode(mask, np.ones((BORDER, BORDER), np.uint8))
    orb = cv2.ORB_create(
        6 * MOST_FEATURES, 1.3, nlevels=4, edgeThreshold=BORDER, scoreType=cv2.ORB_FAST_SCORE, fastThreshold=6
    )
    candidates = orb.detect(canvas, mask)
    corners, descriptors = orb.compute(canvas, [candidates[index] for index in _spread_out(candidates)])
    if not corners:
        return NO_FEATURES
    x, y = cv2.perspectiveTransform(cv2.KeyPoint_convert(corners)[None], np.linalg.inv(to_above))[0].T
    order = _spread_out(corners)  # ORB has sorted them by size
    return Features((x + 1j * y)[order], descriptors[order])


def match_features(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of the marks that both seem to show. Some are wrong."""
    if min(len(first.pixels), len(second.pixels)) < 2:
        return first.pixels[:0], second.pixels[:0]
    agreement = _signs(first.descriptors) @ _signs(second.descriptors).T  # several times as fast as cv2.BFMatcher
    rows = np.arange(len(agreement))
    nearest = agreement.argmax(1)
    distance = DESCRIPTOR_BITS - agreement[rows, nearest]
    agreement[rows, nearest] = -DESCRIPTOR_BITS
    clear = np.flatnonzero(distance < CLEAR_BEST * (DESCRIPTOR_BITS - agreement.max(1)))
    clear = clear[distance[clear].argsort(kind="stable")]
    columns, places = np.unique(nearest[clear], return_index=True)
    return first.pixels[clear[places]], second.pixels[columns]


def as_xy(values: np.ndarray) -> np.ndarray:
    return np.stack((values.real, values.imag), -1)


def _spread_out(corners: list[cv2.KeyPoint]) -> list[int]:
    """The indices of the strongest of each cell, then the second strongest of each, and so on."""
    if not corners:
        return []
    column, row = (cv2.KeyPoint_convert(corners) // np.sqrt(PIXELS / CELLS)).T
    cells = row * (column.max() + 1) + column
    order = np.lexsort(([-corner.response for corner in corners], cells))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[rank_in_cell.argsort(kind="stable")[:MOST_FEATURES]].tolist()


def _signs(descriptors: np.ndarray) -> np.ndarray:
    return np.unpackbits(descriptors, axis=1).astype(np.float32) * 2 - 1
