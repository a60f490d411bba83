"""The one way out of a site in a private run: sample, compute, add noise, record, then send."""

from dataclasses import replace

import numpy as np

from fairness.computation import Query
from fairness.site_data import SiteData
from federation.errors import InputError
from federation.schedule import Step
from participant.ledger import Account
from secagg.errors import ProtocolError
from secagg.layout import Vector
from secagg.noise import Source


def release(account: Account, step: Step, data: SiteData, query: Query) -> Vector:
    """The noised, unmasked vector for `step`. A repeat gets the same one, whatever it asks."""
    charge, last = account.read()
    if step.index == charge.releases_made - 1:
        if len(last) != step.layout.nbytes:
            raise InputError(f"The ledger no longer holds this site's answer to {step}.")
        return step.layout.view(np.frombuffer(last, np.uint8).copy())
    if step.index != charge.releases_made or step.index >= charge.releases_allowed:
        raise ProtocolError(f"it asked for {step}, which is not the ledger's next release")
    if step.sampling_rate < 1:
        query = replace(query, sample=Source().sample(len(data.train), step.sampling_rate))
    with np.errstate(all="ignore"):  # a warning would tell the site's log about one record
        vector = step.layout.encode(step.computation.site_step(data, query))
    counted = charge.model_copy(update={"releases_made": step.index + 1})
    account.write(counted, vector.buffer.tobytes())
    return vector


def close(account: Account) -> None:
    """The run has ended, so nothing will be repeated. The charge stays."""
    account.write(account.read()[0], b"")
