"""The registry of training methods, by the name that a plan gives."""

from typing import Any

from fairness.methods.base import Method
from fairness.methods.fedavg import FedAvg
from fairness.methods.fedminmax import FedMinMax

METHODS: dict[str, type[Method[Any, Any]]] = {
    "fedavg": FedAvg,
    "fedminmax": FedMinMax,
}
