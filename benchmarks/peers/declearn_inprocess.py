"""declearn masking SecAgg protocol cost: one process, no transport, no-op sites.

Per round: each site encrypts a TrainReply; the server sums and decrypts. The one-off X3DH
setup is replaced by random 256-bit pair seeds. msgpack (de)serialisation is timed apart.
It needs an environment of its own, with declearn==2.9.1.
"""

import argparse
import importlib.metadata
import itertools
import json
import os
import resource
import secrets
import statistics
import time

import numpy as np
from declearn.aggregator import AveragingAggregator
from declearn.messaging import SerializedMessage, TrainReply
from declearn.model.sklearn import NumpyVector
from declearn.secagg.masking import MaskingDecrypter, MaskingEncrypter
from declearn.secagg.messaging import SecaggTrainReply


def timed(fn, *arguments):
    w, c = time.perf_counter(), time.process_time()
    value = fn(*arguments)
    return value, np.array([time.perf_counter() - w, time.process_time() - c])


def main():
    p = argparse.ArgumentParser(description=__doc__)
    p.add_argument("--sites", type=int, required=True)
    p.add_argument("--dim", type=int, required=True)
    p.add_argument("--rounds", type=int, default=3)
    p.add_argument("--bitsize", type=int, default=64, help="MaskingEncrypter's default")
    p.add_argument("--clipval", type=float, default=1e5, help="MaskingEncrypter's default")
    a = p.parse_args()
    n = a.sites
    vectors = [np.random.default_rng(i).random(a.dim, dtype=np.float32) * 2 - 1 for i in range(n)]
    exact = sum(v.astype(np.float64) for v in vectors) / n
    seeds = {pair: secrets.randbits(256) for pair in itertools.combinations(range(n), 2)}
    sites = [
        MaskingEncrypter(
            [seeds[i, j] for j in range(i + 1, n)],
            [seeds[j, i] for j in range(i)],
            a.bitsize,
            a.clipval,
        )
        for i in range(n)
    ]
    decrypter, mean, rows = MaskingDecrypter(n, a.bitsize, a.clipval), AveragingAggregator(), []

    def encrypt(encrypter, vector):
        updates = mean.prepare_for_sharing(NumpyVector({"w": vector}), 1)
        reply = TrainReply(n_epoch=1, n_steps=1, t_spent=0.0, aux_var={}, updates=updates)
        return SecaggTrainReply.from_cleartext_message(reply, encrypter)

    def parse(wire):
        return SerializedMessage.from_bin_message(wire).deserialize()

    def add(total, message):
        return message if total is None else total.aggregate(message, decrypter)

    def decrypt(total):
        return mean.finalize_updates(total.decrypt_wrapped_message(decrypter).updates)

    for _ in range(a.rounds):
        site_times, server, serde, up, total = [], np.zeros(2), np.zeros(2), 0, None
        for encrypter, vector in zip(sites, vectors, strict=True):
            message, t = timed(encrypt, encrypter, vector)
            site_times.append(t)
            wire, t = timed(message.serialize)
            serde += t + timed(parse, wire)[1]
            up += len(wire)
            total, t = timed(add, total, message)
            server += t
        got, t = timed(decrypt, total)
        server += t
        both = server + sum(site_times)
        rows.append(
            {
                "seconds_per_round": both[0],
                "cpu_seconds_per_round": both[1],
                "server_cpu_s": server[1],
                "site_cpu_s": sum(site_times)[1] / n,
                "critical_path_s": server[1] + max(t[1] for t in site_times),
                "serde_cpu_s_not_included": serde[1],
                "upload_bytes_per_site": up // n,
                "round_trips": 1,
                "max_abs_error": float(np.abs(got.coefs["w"] - exact).max()),
            }
        )
    out = {k: statistics.median(r[k] for r in rows) for k in rows[0]}
    out["max_abs_error"] = max(r["max_abs_error"] for r in rows)
    print(
        json.dumps(
            dict(
                peer="declearn " + importlib.metadata.version("declearn"),
                sites=n,
                dim=a.dim,
                rounds=a.rounds,
                bitsize=a.bitsize,
                clipval=a.clipval,
                **{
                    k: float(f"{v:.4g}") if isinstance(v, float) and "bytes" not in k else int(v)
                    for k, v in out.items()
                },
                peak_rss_mb=resource.getrusage(0).ru_maxrss // 1024,
                load1=round(os.getloadavg()[0], 2),
            )
        )
    )


if __name__ == "__main__":
    main()
