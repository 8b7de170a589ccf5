"""A lower rate for a pretrained backbone, which then keeps more of what it knows."""

from typing import Any

from torch.optim import Optimizer


def scale_backbone_rate(optimizer: Optimizer, network: Any, factor: float) -> None:
    """Move the parameters of the YAML's `backbone:` into groups of their own, after the others."""
    if factor == 1:  # the groups stay as Ultralytics and older checkpoints have them
        return
    backbone = set(network.model[: len(network.yaml["backbone"])].parameters())
    for group in list(optimizer.param_groups):
        moved = [parameter for parameter in group["params"] if parameter in backbone]
        group["params"] = [parameter for parameter in group["params"] if parameter not in backbone]
        optimizer.add_param_group(group | {"params": moved, "lr": group["lr"] * factor})
