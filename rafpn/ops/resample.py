"""Drawing training windows from source pixels, for a whole batch at once on any device.

An atlas is a flat int32 tensor of RGBA pixels, in which images of any size lie one after another.

Shapes: B windows of H x W pixels, each with a piece in the 4 quadrants of its plane.
"""

import torch
from torch import Tensor


def sample_windows(
    atlas: Tensor, to_plane: Tensor, rows: Tensor, maps: Tensor, size_wh: tuple[int, int], padding: float
) -> Tensor:
    """Bilinear samples (3, B, H, W) from 0 to 255, with `padding` where no piece lies.

    `to_plane` (B, 3, 3) maps window pixels to the plane. For each piece, `rows` (2, B, 4) holds the atlas index of its
    first pixel and its row length. `maps` (6, B, 4) holds, for x and then for y, the gain and offset from the plane to
    its pixels, and its size.
    """
    x, y = (torch.arange(n, device=atlas.device) + 0.5 for n in size_wh)
    weights = to_plane.transpose(0, 1)[..., None, None]
    plane_x, plane_y, depth = weights[:, :, 0] * x + (weights[:, :, 1] * y[:, None] + weights[:, :, 2])
    plane_x, plane_y = (plane_x / depth).flatten(1), (plane_y / depth).flatten(1)
    quadrant = (plane_x >= 0).long().add_(plane_y >= 0, alpha=2)

    def per_pixel(table: Tensor) -> Tensor:
        return table.gather(1, quadrant)

    def neighbours(plane: Tensor, gain: Tensor, offset: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first of the two pixels around each position, the share of the second, and whether it is inside."""
        position, last = torch.addcmul(per_pixel(offset - 0.5), plane, per_pixel(gain)), per_pixel(size - 1)
        held = position.clamp(min=0).minimum(last).clamp_(min=0)
        return held.long(), held.frac(), (position >= -0.5) & (position < last + 0.5)

    (column, across, inside_x), (row, down, inside_y) = neighbours(plane_x, *maps[:3]), neighbours(plane_y, *maps[3:])
    pitch = per_pixel(rows[1])
    top_left = per_pixel(rows[0]).addcmul_(row, pitch).add_(column)
    # On a piece's last column or row the second pixel has no share, and must not be read.
    right, bottom_left = across > 0, top_left + pitch * (down > 0)

    def read(index: Tensor) -> Tensor:
        rgba = atlas.index_select(0, index.flatten()).view(index.shape)
        return torch.stack((rgba & 255, rgba >> 8 & 255, rgba >> 16 & 255)).float()

    top = read(top_left).lerp_(read(top_left + right), across)
    bottom = read(bottom_left).lerp_(read(bottom_left + right), across)
    return torch.where(inside_x & inside_y, top.lerp_(bottom, down), padding).unflatten(2, size_wh[::-1])


def jitter_colour(rgb: Tensor, colour: Tensor) -> Tensor:
    """Change (3, B, H, W) images from 0 to 255 in HSV space.

    `colour` (B, 4) holds the hue shift in turns, the gains of saturation and value, and 1 to swap red and blue.
    """
    red, green, blue = rgb
    hue_shift, saturation_gain, value_gain, swap = colour.T[..., None, None]
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    sixths = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = sixths / chroma.clamp(min=1e-6) + 6 * hue_shift
    saturation = (chroma / value.clamp(min=1e-6) * saturation_gain).clamp_(max=1)
    value = (value * value_gain).clamp_(max=255)

    # A channel is at full value within one sixth of a turn of its own hue, and lowest beyond two.
    distance = hue - torch.stack((4 * swap, 2 + 0 * swap, 4 - 4 * swap))
    distance = distance.sub_((distance / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, distance.sub_(1).clamp_(0, 1), value * saturation, value=-1)
