"""FedMinMax with `recipe = "newton"`: second-order steps for a linear or an additive model."""
