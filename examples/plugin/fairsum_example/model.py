"""A model plug-in: `[model] kind = "gated"`, with the keys `width` and `dropout`."""

import math

from torch import Tensor, nn


class Gated(nn.Module):
    """A linear model, plus one hidden layer of gated units."""

    def __init__(
        self, shape: tuple[int, ...], classes: int, *, width: int = 16, dropout: float = 0.1
    ) -> None:
        super().__init__()
        inputs = math.prod(shape)
        self.linear = nn.Linear(inputs, classes)
        self.gated = nn.Sequential(
            nn.Linear(inputs, 2 * width), nn.GLU(), nn.Dropout(dropout), nn.Linear(width, classes)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        logits: Tensor = self.linear(flat) + self.gated(flat)
        return logits
