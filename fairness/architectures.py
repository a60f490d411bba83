"""The `[model]` table: the shapes and starting values of a model's parameters."""

import itertools
import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fairness.fields import Array
from fairness.settings import PositiveInt, Settings


class Architecture(Settings):
    """Linear layers with ReLU between them. A logistic model has no hidden layer."""

    kind: Literal["logistic", "mlp"]
    hidden: Annotated[list[PositiveInt], Field(max_length=64)] = []

    @model_validator(mode="after")
    def _hidden_goes_with_mlp(self) -> Self:
        if self.kind == "mlp" and not self.hidden:
            raise ValueError("an mlp needs the widths of its layers, such as hidden = [64]")
        if self.kind == "logistic" and self.hidden:
            raise ValueError('a logistic model has no hidden layers: use kind = "mlp"')
        return self

    def layers(self, inputs: int, classes: int) -> list[tuple[int, int]]:
        """The input and output width of each linear layer."""
        return list(itertools.pairwise([inputs, *self.hidden, classes]))

    def shapes(self, inputs: int, classes: int) -> dict[str, tuple[int, ...]]:
        """Each tensor, in the order of the flat parameter vector."""
        shapes: dict[str, tuple[int, ...]] = {}
        for index, (fan_in, fan_out) in enumerate(self.layers(inputs, classes)):
            shapes[f"layer{index}.weight"] = (fan_out, fan_in)
            shapes[f"layer{index}.bias"] = (fan_out,)
        return shapes

    def initial(self, inputs: int, classes: int, rng: np.random.Generator) -> Array:
        """Uniform within 1/sqrt(fan-in), as torch starts a linear layer."""
        parts = [
            rng.uniform(-1, 1, (fan_in + 1) * fan_out) / math.sqrt(fan_in)
            for fan_in, fan_out in self.layers(inputs, classes)
        ]
        return np.concatenate(parts).astype(np.float32)
