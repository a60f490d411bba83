"""The registry of training methods, by the name that a plan gives."""

from typing import Any

from fairness.methods.afl import Afl
from fairness.methods.base import Method
from fairness.methods.dro import Dro
from fairness.methods.fairbatch import FairBatch
from fairness.methods.fairfed import FairFed
from fairness.methods.fedavg import FedAvg
from fairness.methods.fedminmax import FedMinMax
from fairness.methods.fedrcvar import FedRCVaR
from fairness.methods.fedsrcvar import FedSRCVaR
from fairness.methods.local_fedminmax import LocalFedMinMax
from fairness.methods.qfedavg import QFedAvg
from fairness.methods.term import Term
from fairness.methods.wfds import Wfds

METHODS: dict[str, type[Method[Any, Any]]] = {
    "fedminmax": FedMinMax,
    "fedsrcvar": FedSRCVaR,
    "fedrcvar": FedRCVaR,
    "wfds": Wfds,
    "fedavg": FedAvg,
    "afl": Afl,
    "local_fedminmax": LocalFedMinMax,
    "qfedavg": QFedAvg,
    "term": Term,
    "fairfed": FairFed,
    "fairbatch": FairBatch,
    "dro": Dro,
}
