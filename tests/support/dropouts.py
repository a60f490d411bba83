"""A federation in dropout mode, whose sites can fall silent at any phase."""

from fairsum_federation.wire.generated import wire_pb2 as pb
from tests.support import private, study
from tests.support.federation import Federation

PHASES = ["nonce", "key_offer", "dealing", "contribution", "consent", "shares"]


def plan(threshold, **method):
    settings = {"threshold": threshold, "accept_differencing": True, "min_holders": 1}
    document = study.plan(aggregation=settings).model_dump(exclude_none=True)
    by = {"attribute": "sex"} if "attribute" in method else {"groups": ["sex"]}
    document["method"] = {"name": "fedminmax", "rounds": 3, **by, **method}
    return study.Plan.model_validate(document)


class Flaky(Federation):
    """`leaves` maps a site to the step and the phase in which it goes, with its reply unsent."""

    def __init__(self, folder, plan, parts, leaves=None):
        super().__init__(folder, plan, study.sites_of(plan, parts))
        self.leaves, self.gone, self.upward = dict(leaves or {}), set(), []
        self.transport.upward = self._upward
        self.seen = private.watch(self)

    def _upward(self, site, data):
        message = pb.SiteMessage.FromString(data)
        step = None if self.coordinator.ended else self.run.step.index
        kind = message.WhichOneof("body")
        # A site that has dealt early is asked for no dealing, and goes at its first reply.
        phases = ("dealing", kind) if kind == "contribution" else (kind,)
        if self.leaves.get(site) in [(step, phase) for phase in phases]:
            del self.leaves[site]
            self.gone.add(site)
            self.transport.disconnect(site)
            return []
        self.upward.append((site, message))
        return [data]

    def until(self, step):
        while self.run.step.index < step:
            assert self.transport.deliver_one()

    def come_back(self):
        for site in sorted(self.gone):
            self.restart_site(site)
        self.gone.clear()

    def play(self):
        self.connect()
        self.transport.drain()
        return self
