"""Each architecture as a torch module, with its parameters in the order of `Problem.shapes`."""

import itertools

import torch
from torch import Tensor, nn

from fairness.architectures import BLOCKS_PER_STAGE, image_shape
from fairness.problem import Problem


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(before, after, 1, stride) if stride > 1 else nn.Identity()
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, padding=1),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.shortcut(images) + self.branch(images))


def build(problem: Problem, flat: Tensor) -> nn.Module:
    """A module from flat inputs to logits. Its parameters are views of `flat`."""
    architecture, parts = problem.architecture, list[nn.Module]()
    with torch.device("meta"):
        if architecture and architecture.takes_images:
            depth, height, width = image_shape(problem.input_shape)
            body = _convolutions if architecture.kind == "cnn" else _residual_stages
            parts += [nn.Unflatten(1, (depth, height, width)), *body(depth, architecture.channels)]
        for layer in (each for each in problem.layers if len(each.weight) == 2):
            parts += [nn.Linear(layer.weight[1], layer.weight[0]), nn.ReLU()]
    return bind(nn.Sequential(*parts[:-1]), flat)


def bind(module: nn.Module, flat: Tensor) -> nn.Module:
    """Make the parameters views of `flat`. Raise `ValueError` if the module has other state."""
    for name, _ in module.named_buffers():
        raise ValueError(
            f"the model has the buffer {name!r}. Only parameters are summed, so each site's would "
            "drift apart: use layers without buffers"
        )
    start = 0
    for owner in module.modules():
        for name, shaped in list(owner.named_parameters(recurse=False)):
            setattr(owner, name, nn.Parameter(flat[start : start + shaped.numel()].view_as(shaped)))
            start += shaped.numel()
    return module


def _convolutions(depth: int, channels: list[int]) -> list[nn.Module]:
    """The thesis's CNN (section 3.4.1.4): each 3x3 convolution is followed by 2x2 max pooling."""
    parts: list[nn.Module] = []
    for before, after in itertools.pairwise([depth, *channels]):
        parts += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    return [*parts, nn.Flatten()]


def _residual_stages(depth: int, channels: list[int]) -> list[nn.Module]:
    """ResNet-18 with the 3x3 stem for small images, and no batch normalisation."""
    before = channels[0]
    parts: list[nn.Module] = [nn.Conv2d(depth, before, 3, padding=1), nn.ReLU()]
    for stage, after in enumerate(channels):
        for block in range(BLOCKS_PER_STAGE):
            parts.append(Residual(before, after, stride=2 if stage and not block else 1))
            before = after
    return [*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
