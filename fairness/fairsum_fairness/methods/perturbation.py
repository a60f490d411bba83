"""WFDS's search for the inputs that are least fair (Equation 10). Importing this loads torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairsum_fairness.methods.wfds_rules import TRAVEL


def perturb(inputs: Tensor, gap: Callable[[Tensor], Tensor], radius: float, steps: int) -> Tensor:
    """Move each input by at most `radius` to increase `gap`, by projected sign-gradient steps."""
    step_size = TRAVEL * radius / steps
    shift = torch.zeros_like(inputs)
    for _ in range(steps):
        shift.requires_grad_()
        (slope,) = torch.autograd.grad(gap(inputs + shift), shift)
        shift = (shift.detach() + step_size * slope.sign()).clamp(-radius, radius)
    return inputs + shift
