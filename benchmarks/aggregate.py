"""One secure sum of D values from N sites: all sites one after another, and the coordinator.

It times the functions that the two state machines call, from building the broadcast of a model of
D values to decoding the sum. It leaves out training, transport, the disk and the handshake, which
is once for a run. It prints one line of JSON; `max_abs_error` is that of the sites' mean.
"""

import argparse
import json
import resource
import statistics
import time
import timeit

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairsum_fairness.fields import FINITE, Argument, Field, Kind
from fairsum_federation.plan.tables import AggregationSettings
from fairsum_federation.program.encodings import noised_layout, plain_layout
from fairsum_federation.wire import codec, queries
from fairsum_federation.wire.chunks import in_chunks
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_participant.protocol.store import LastAnswer
from fairsum_secagg.framing import Buffer
from fairsum_secagg.handshake import Cohort, Handshake
from fairsum_secagg.layout import Layout
from fairsum_secagg.masks import Masked, add_masks, set_threads
from fairsum_secagg.sharing import Sharing, SumAttempt, is_consent
from fairsum_secagg.summation import Summation
from fairsum_secagg.unmasking import Unmasking, recover


class Sum:
    """`dropped` sites leave after they have dealt, which costs the coordinator most."""

    def __init__(self, layout: Layout, dim: int, threshold: int | None, dropped: int) -> None:
        self.layout, self.arguments = layout, [Argument("parameters", (dim,), "<f4", bounds=FINITE)]
        self.survivors = list(range(layout.sites - dropped))
        self.keys = [Ed25519PrivateKey.generate() for _ in range(layout.sites)]
        identities = tuple(key.public_key() for key in self.keys)
        self.cohort = Cohort(bytes(32), identities, threshold, is_hybrid=True)
        handshakes = [Handshake(self.cohort, key) for key in self.keys]
        offers = [each.offer([other.nonce for other in handshakes]) for each in handshakes]
        self.maskers = [each.finish(offers) for each in handshakes]
        self.model = np.random.default_rng(0).random(dim, np.float32)
        self.updates = [
            2 * np.random.default_rng(site).random(dim, np.float32) - 1 for site in self.survivors
        ]
        self.answered = LastAnswer(query="0" * 64, records=1)
        self.sent: list[Buffer] = []  # by the first site, in the last round

    def run(self, counter: int) -> np.ndarray:
        self.of = {"epoch": self.maskers[0].epoch, "counter": counter}
        self.summation, self.sent = Summation(self.layout), []
        query = queries.encode_query(counter, self.arguments, {"parameters": self.model})
        broadcast = codec.broadcast_message(pb.Broadcast(**self.of, log_head=bytes(32)), query)
        if self.cohort.threshold:
            return self.summation.aggregate(self.with_dropouts(broadcast)).arrays["update"]
        for site, masker in enumerate(self.maskers):
            view = codec.view(self.read(broadcast), self.answered.history)
            vector = self.layout.encode({"update": self.updates[site]})
            self.contribute(site, masker.mask(vector, counter, view))
        return self.summation.aggregate().arrays["update"]

    def read(self, broadcast: Buffer) -> bytes:
        message, query = codec.from_coordinator(broadcast)
        asked = queries.read_query(query)
        queries.decode_arguments(self.arguments, asked, "this round")
        return codec.broadcast_digest(message.broadcast, asked.digest)

    def contribute(self, site: int, masked: Masked) -> None:
        data = codec.contribution_message(pb.Contribution(**self.of), masked)
        self.summation.add(site, codec.from_site(data)[1])
        self.sent += [data] * (site == 0)

    def send(self, site: int, **body: object) -> pb.SiteMessage:
        data = pb.SiteMessage(**body).SerializeToString()
        self.sent += [data] * (site == 0)
        return codec.from_site(data)[0]

    def with_dropouts(self, broadcast: Buffer) -> Unmasking:
        cohort, survivors, of = self.cohort, self.survivors, self.of
        attempt = SumAttempt(**of, broadcast_digest=self.read(broadcast))
        sites = [
            Sharing(cohort, key, masker, SumAttempt(**of, broadcast_digest=self.read(broadcast)))
            for key, masker in zip(self.keys, self.maskers, strict=True)
        ]
        dealers, sealed = {n: site.dealer for n, site in enumerate(sites)}, []
        for n, site in enumerate(sites):
            dealing = pb.Dealing(**of, **vars(site.dealer), sealed=site.deal(), escrow=site.escrow)
            sealed.append(self.send(n, dealing=dealing).dealing.sealed)
        for n in survivors:
            sites[n].take(dealers, {dealer: sealed[dealer].get(n, b"") for dealer in dealers})
            self.contribute(n, sites[n].mask(self.layout.encode({"update": self.updates[n]})))
        consents, pinned = {}, attempt.dealers_digest(dealers)
        for n in survivors:
            consent = pb.Consent(**of, signature=sites[n].consent(survivors))
            consents[n] = self.send(n, consent=consent).consent.signature
            assert is_consent(cohort, n, consents[n], pinned, survivors)
        enough = dict(list(consents.items())[: cohort.needed])
        shares = {
            n: dict(
                self.send(n, shares=pb.Shares(**of, shares=sites[n].reveal(enough))).shares.shares
            )
            for n in survivors
        }
        escrows = {n: site.escrow for n, site in enumerate(sites)}
        return recover(attempt, dealers, survivors, shares, cohort.needed, escrows)


def masks_alone(layout: Layout, rounds: int) -> float:
    vector, masks = layout.zeros(), [(bytes(32), True)] * (layout.sites - 1)
    times = timeit.repeat(lambda: add_masks(vector, masks), number=layout.sites, repeat=rounds)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, required=True)
    parser.add_argument("--dim", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--dropout", action="store_true", help="with a majority as the threshold")
    parser.add_argument("--dropped", type=int, default=0, help="how many sites then drop out")
    parser.add_argument("--dp", action="store_true", help="add noise, which the error then shows")
    parser.add_argument("--masks-only", action="store_true", help="time only the AES and adding it")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    sites, dim = options.sites, options.dim
    threshold = sites // 2 + 1 if options.dropout else None
    if sites < 3 or min(dim, options.rounds, options.threads) < 1:
        parser.error("give at least 3 sites, and 1 or more of the rest")
    if not 0 <= options.dropped <= sites - (threshold or sites):
        parser.error("--dropped needs --dropout, and must leave a majority")
    set_threads(options.threads)
    fields = [Field("update", (dim,), Kind.UPDATE, 1.0, "made-up values")]
    layout = plain_layout(fields, AggregationSettings().update_bound, sites)
    if options.dp:
        layout, _ = noised_layout(fields, 1.0, 1_000_000, 1.0, sites)
    if options.masks_only:
        print(json.dumps({"seconds_per_round": masks_alone(layout, options.rounds)}))
        return
    one, seconds, error = Sum(layout, dim, threshold, options.dropped), [], 0.0
    exact = np.zeros(dim)
    for update in one.updates:
        exact += update
    for counter in range(options.rounds):
        start = time.perf_counter()
        total = one.run(counter)
        seconds.append(time.perf_counter() - start)
        error = max(error, float(np.abs(total - exact).max()) / len(one.updates))
    figures = {
        "seconds_per_round": float(f"{statistics.median(seconds):.4g}"),
        "upload_bytes_per_site": sum(map(len, in_chunks(one.sent))),
        "max_abs_error": float(f"{error:.3g}"),
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps({"peer": "fairsum", **vars(options), **figures}))


if __name__ == "__main__":
    main()
