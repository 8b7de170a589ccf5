"""Images for calibrating an INT8 export. The host's loader would use another scale, and may rewrite JPEGs."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rafpn.engine.datasets import Data
from rafpn.engine.host import scale_of
from rafpn.engine.settings import BASE, Settings
from rafpn.engine.validation_set import Frames
from rafpn.footage.frames import to_input
from rafpn.footage.tiling import Tiling


class OneViewEach(Frames):
    """A different tile from one image to the next."""

    def __getitem__(self, index: int) -> Any:
        views = list(super().__getitem__(index).cut(torch.device("cpu")))
        view, pixels = views[index % len(views)]
        image: Tensor = to_input([pixels], view.canvas_wh, torch.float)[0]
        return {"img": image.mul(255).round().byte()}


def calibration_loader(exporter: Any, record: Settings, prefix: str = "") -> DataLoader:
    args = SimpleNamespace(**(BASE | dict(exporter.args) | record))
    args.split = args.split or "val"
    records = Data(args, [args.split], exporter.file.parent).splits[args.split].records
    if isinstance(args.fraction, float):  # at export, one number applies to whichever split is used
        records = records[: max(round(len(records) * args.fraction), 1)] if args.split != "train" else records
    frames = OneViewEach(records, Tiling(scale_of(args), input_wh=(exporter.imgsz[1], exporter.imgsz[0])))
    return DataLoader(frames, min(args.batch, len(frames)), drop_last=True)
