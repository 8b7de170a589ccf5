"""The modules that a model YAML can name.

A row's constructor takes its input width (`in_channels`) or widths (`in_widths`), then the row's arguments. It sets
`out_channels`: a number, or a list for a pyramid. Arguments called `width` or `widths` follow the size letter, and
`depth` receives the row's repeat count.
"""

from torch import nn

from rafpn.nn.blocks.acmix import ACmix
from rafpn.nn.blocks.asff import ASFF
from rafpn.nn.heads.anchor import AnchorDetect
from rafpn.nn.heads.anchor_free import PyramidDetect
from rafpn.nn.necks.hff import HFF
from rafpn.nn.necks.raff import RAFF, RAFFResidual
from rafpn.nn.necks.sie import SIE
from rafpn.nn.pyramid import Level

ROWS: dict[str, type[nn.Module]] = {
    row.__name__: row for row in (ACmix, ASFF, RAFF, RAFFResidual, SIE, HFF, Level, AnchorDetect)
}

# Checkpoints pickle class paths. Storing `rafpn.nn.X` lets the files below this package move freely.
STORED_CLASSES: list[type[nn.Module]] = [*ROWS.values(), PyramidDetect]
for _class in STORED_CLASSES:
    _class.__module__ = __name__

__all__ = ["ASFF", "HFF", "RAFF", "SIE", "ACmix", "AnchorDetect", "Level", "PyramidDetect", "RAFFResidual"]
