"""Muon for the hidden weight matrices, and AdamW for everything else."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate and one weight decay serve both
NARROWEST = 16  # thinner matrices are depthwise kernels or output layers
MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
QUINTIC = (3.4445, -4.7750, 2.0315)  # of s, s³ and s⁵, which drive each singular value s close to 1
LEAST_NORM = 1e-7


class Muon(torch.optim.AdamW):
    """`dtype` is that of the orthogonalisation alone."""

    def __init__(self, model: nn.Module, lr: float, beta: float, weight_decay: float, dtype: torch.dtype) -> None:
        self.dtype = dtype
        groups: dict[str, list[Tensor]] = {"weight": [], "muon": [], "bn": [], "bias": []}
        for name, parameter in model.named_parameters():
            if parameter.ndim < 2 or "bias" in name:
                kind = "bias" if "bias" in name else "bn"
            else:
                kind = "muon" if min(len(parameter), parameter[0].numel()) >= NARROWEST else "weight"
            groups[kind].append(parameter)
        super().__init__(
            [
                {"params": members, "param_group": kind, "weight_decay": weight_decay * (kind in ("weight", "muon"))}
                for kind, members in groups.items()
            ],
            lr=lr,
            betas=(beta, 0.99),
            foreach=True,
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group["param_group"] == "muon" and (weights := [p for p in group["params"] if p.grad is not None]):
                self._orthogonal_step(weights, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _orthogonal_step(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight] = {"step": torch.zeros(()), "momentum_buffer": torch.zeros_like(weight)}
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # Nesterov's look ahead
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        for alike in by_shape.values():
            stacked = torch.stack([weight.grad for weight in alike])
            updates = _orthogonalise(stacked.flatten(2).to(self.dtype)).to(stacked.dtype)
            # An orthogonal matrix has an RMS of 1 / √(its longer side).
            rate = lr * UPDATE_RMS * math.sqrt(max(updates.shape[1:]))
            torch._foreach_add_(alike, updates.reshape(stacked.shape).unbind(), alpha=-rate)
        for weight in weights:
            weight.grad = None  # so that AdamW passes over it


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Each matrix of the batch with its singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(LEAST_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x
