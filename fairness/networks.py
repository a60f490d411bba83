"""The forward pass of each architecture, as a function of its tensors."""

from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn import functional

from fairness.architectures import BLOCKS_PER_STAGE, image_shape
from fairness.problem import Problem

_Layers = Iterator[tuple[Tensor, Tensor]]


def forward(problem: Problem, tensors: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Logits, for a batch of flat inputs."""
    layers, architecture = zip(tensors[::2], tensors[1::2], strict=True), problem.architecture
    if architecture.takes_images:
        images = inputs.reshape(-1, *image_shape(problem.input_shape))
        body = _convolutions if architecture.kind == "cnn" else _residual_stages
        inputs = body(images, layers, len(architecture.channels))
    for index, (weight, bias) in enumerate(layers):
        inputs = functional.linear(inputs.relu() if index else inputs, weight, bias)
    return inputs


def _convolutions(images: Tensor, layers: _Layers, stages: int) -> Tensor:
    """The thesis's CNN (section 3.4.1.4): each 3x3 convolution is followed by 2x2 max pooling."""
    for _ in range(stages):
        images = functional.conv2d(images, *next(layers), padding=1)
        images = functional.max_pool2d(images, 2).relu()
    return images.flatten(1)


def _residual_stages(images: Tensor, layers: _Layers, stages: int) -> Tensor:
    """ResNet-18 with the 3x3 stem for small images, and no batch normalisation."""
    images = functional.conv2d(images, *next(layers), padding=1).relu()
    for stage in range(stages):
        for block in range(BLOCKS_PER_STAGE):
            stride = 2 if stage and not block else 1
            shortcut = functional.conv2d(images, *next(layers), stride) if stride > 1 else images
            branch = functional.conv2d(images, *next(layers), stride, padding=1).relu()
            images = (shortcut + functional.conv2d(branch, *next(layers), padding=1)).relu()
    return images.mean((2, 3))
