"""What Ultralytics expects of a detection head."""

import torch
from torch import nn
from ultralytics.nn.modules import Detect


class OwnDetect(Detect):
    """A `Detect` in name only, so that the host measures its strides and flags it for export.

    In training, `forward` returns a dictionary with the pyramid under "feats". Otherwise it returns (B, 4 + nc, N)
    centres, sizes and scores in float32, with that dictionary beside them unless `export` is set.
    """

    cv2, cv3 = (), None  # the host looks for its own branches

    def __init__(self, levels: int, nc: int) -> None:
        nn.Module.__init__(self)
        self.nl, self.nc = levels, nc
        self.stride = torch.zeros(levels)  # measured once the model is built, just before `bias_init`
