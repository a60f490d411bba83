"""The `[model]` table: the shapes and starting values of a model's parameters.

`fairsum_fairness.models.networks` has the torch modules, whose parameters are in this order.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fairsum_fairness.features import Encoding
from fairsum_fairness.fields import Array
from fairsum_fairness.models.start import StartingModel
from fairsum_fairness.plugins.pins import ModelPin, Word
from fairsum_fairness.settings import Moderate, PositiveInt, Settings, suggestion

Widths = Annotated[list[PositiveInt], Field(max_length=64)]

KINDS = ["logistic", "linear", "additive", "trees", "auto", "mlp", "cnn", "resnet18"]
_LINEAR = ("logistic", "linear", "additive")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "trees": {"depth": 3, "l2": 20.0, "min_leaf": 20},
    "cnn": {"channels": [16, 32], "hidden": [128]},
    "resnet18": {"channels": [64, 128, 256, 512]},
}
BLOCKS_PER_STAGE = 2


@dataclass(frozen=True)
class Layer:
    """A linear layer or a convolution, with a bias.

    `weight` is the shape of its weight tensor. Its first values are drawn uniformly from within
    gain / sqrt(fan-in) of 0.
    """

    weight: tuple[int, ...]
    outputs: int  # for one record
    gain: float = 1.0


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Channels, height and width. A plain matrix is an image with one channel."""
    return (1, *shape) if len(shape) == 2 else shape


class Architecture(Settings):
    """The `[model]` table of a plan: the kind of model, and its sizes.

    For trees, `l2` is added to a leaf's curvature, and `min_leaf` is the fewest records in a leaf.
    """

    kind: Word
    hidden: Widths = []
    channels: Widths = []
    depth: Annotated[int, Field(ge=1, le=10)] | None = None
    l2: Moderate | None = None
    min_leaf: Annotated[int, Field(ge=1, le=10**9)] | None = None
    start: StartingModel | None = None
    plugin: ModelPin | None = None

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_kind(cls, table: Any) -> Any:
        if isinstance(table, dict) and isinstance(table.get("kind"), str):
            if table["kind"] not in KINDS and table.get("plugin") is None:
                raise ValueError(
                    f"kind cannot be {table['kind']!r}. {suggestion(table['kind'], KINDS)} "
                    "A plug-in must be installed first."
                )
            return _DEFAULTS.get(table["kind"], {}) | table
        return table

    @model_validator(mode="after")
    def _keys_go_with_the_kind(self) -> Self:
        if self.plugin and (self.kind in KINDS or self.hidden):
            raise ValueError("a plug-in has a name of its own, and only its own options")
        if self.kind == "mlp" and not self.hidden:
            raise ValueError("an mlp needs the widths of its layers, such as hidden = [64]")
        if self.kind in (*_LINEAR, "trees", "resnet18") and self.hidden:
            raise ValueError(f"a {self.kind} model has no hidden layers: remove hidden")
        if any(
            (key is None) == (self.kind == "trees") for key in (self.depth, self.l2, self.min_leaf)
        ):
            raise ValueError('depth, l2 and min_leaf go with kind = "trees"')
        if bool(self.channels) != self.takes_images:
            raise ValueError("channels goes with a cnn or a resnet18, which need at least one")
        if self.kind == "resnet18" and len(self.channels) != 4:
            raise ValueError("a resnet18 has four stages: give channels four widths")
        return self

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the parameters, as in a linear or an additive model."""
        return self.kind in _LINEAR

    @property
    def is_dense(self) -> bool:
        """Whether the model has only linear layers, so that numpy can train it."""
        return self.kind in (*_LINEAR, "mlp")

    @property
    def takes_images(self) -> bool:
        """Whether this is one of the built-in convolutional models."""
        return self.kind in ("cnn", "resnet18")

    @property
    def encoding(self) -> Encoding:
        """The form in which the model reads a table's features."""
        if self.kind == "trees":
            return "codes"
        return "hats" if self.kind == "additive" else "one-hot"

    def check_input(self, shape: tuple[int, ...]) -> None:
        """Raise `ValueError` if the model cannot take inputs of this shape."""
        if self.takes_images and len(shape) not in (2, 3):
            raise ValueError(f"a {self.kind} needs an image feature, such as shape = [1, 28, 28]")
        if self.kind == "cnn" and min(shape[-2:]) < 2 ** len(self.channels):
            raise ValueError("each entry of channels halves the image, and it is too small")

    def layers(self, shape: tuple[int, ...], outputs: int) -> list[Layer]:
        """The layers from inputs of `shape` to the outputs. Trees and plug-ins get []."""
        if self.plugin or self.kind == "trees":
            return []
        if self.kind == "resnet18":
            layers = self._residual_stages(*image_shape(shape))
            width = self.channels[-1]
        elif self.kind == "cnn":
            layers, width = self._convolutions(*image_shape(shape))
        else:
            layers = []
            width = math.prod(shape)
        widths = itertools.pairwise([width, *self.hidden, outputs])
        return [*layers, *(Layer((fan_out, fan_in), fan_out) for fan_in, fan_out in widths)]

    def _convolutions(self, depth: int, height: int, width: int) -> tuple[list[Layer], int]:
        layers = []
        for before, after in itertools.pairwise([depth, *self.channels]):
            layers.append(Layer((after, before, 3, 3), after * height * width))
            height = height // 2
            width = width // 2
        return layers, self.channels[-1] * height * width

    def _residual_stages(self, depth: int, height: int, width: int) -> list[Layer]:
        """The layers of a ResNet-18 without batch normalisation.

        Each block's last convolution starts at zero, so the block starts as the identity. That lets
        a deep network train without normalisation.
        """
        before = self.channels[0]
        relu_gain = math.sqrt(6)
        layers = [Layer((before, depth, 3, 3), before * height * width, relu_gain)]
        for stage, after in enumerate(self.channels):
            for block in range(BLOCKS_PER_STAGE):
                if stage > 0 and block == 0:
                    height = (height + 1) // 2
                    width = (width + 1) // 2
                    layers.append(Layer((after, before, 1, 1), after * height * width, relu_gain))
                layers.append(Layer((after, before, 3, 3), after * height * width))
                layers.append(Layer((after, after, 3, 3), after * height * width, gain=0.0))
                before = after
        return layers


def tensor_shapes(layers: list[Layer]) -> dict[str, tuple[int, ...]]:
    """The name and shape of each tensor, in the order of the flat parameter vector."""
    shapes: dict[str, tuple[int, ...]] = {}
    for index, layer in enumerate(layers):
        shapes[f"layer{index}.weight"] = layer.weight
        shapes[f"layer{index}.bias"] = layer.weight[:1]
    return shapes


def initial_parameters(layers: list[Layer], rng: np.random.Generator) -> Array:
    """Random first values for all layers, as one flat float32 vector."""
    parts = []
    for layer in layers:
        fan_out = layer.weight[0]
        fan_in = math.prod(layer.weight[1:])
        draws = rng.uniform(-1, 1, (fan_in + 1) * fan_out)
        parts.append((layer.gain * draws / math.sqrt(fan_in or 1)).astype(np.float32))
    return np.concatenate(parts)
