"""Flower SecAgg+ protocol cost: one process, no transport, no polling, no-op clients.

Sites run one after another, so seconds_per_round is the SUM over sites plus the server.
critical_path_s (server + slowest site of each stage) is what N machines with a free
network would see. Copying and byte counting by this harness are outside the timings.
It needs an environment of its own, with flwr==1.42.0.
"""

import argparse
import collections
import json
import logging
import os
import resource
import statistics
import time

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_TRACING_ENABLED="0"
)

import flwr
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.common.serde import message_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp import Grid
from flwr.supercore.run import Run  # not public: Grid.run needs it
from flwr.supercore.task_identity import TaskIdentity  # not public: Message() needs it


class Fixed(NumPyClient):
    def __init__(self, vector, examples):
        self.vector, self.examples = vector, examples

    def fit(self, parameters, config):
        return [self.vector], self.examples, {"loss": 0.25}


def private_copy(message):
    """Flower shares one content object between sites and the mod edits it in place."""
    content = RecordDict()
    for key, record in message.content.config_records.items():
        content[key] = ConfigRecord(dict(record))
    for key, record in message.content.array_records.items():
        content[key] = ArrayRecord(dict(record))
    return Message(
        content,
        message.metadata.dst_node_id,
        message.metadata.message_type,
        group_id=message.metadata.group_id,
    )


class DirectGrid(Grid):
    def __init__(self, app, ids):
        self.app, self._run = app, Run.create_empty(1)
        self.contexts = {i: Context(1, i, {}, RecordDict(), {}) for i in ids}
        self.tally, self.stage_cpu = collections.Counter(), []

    run = property(lambda self: self._run)

    def set_run(self, run):
        self._run = run

    def get_node_ids(self):
        return list(self.contexts)

    def create_message(self, *a, **k):
        raise NotImplementedError

    def push_messages(self, messages):
        raise NotImplementedError

    def pull_messages(self, message_ids):
        raise NotImplementedError

    def send_and_receive(self, messages, *, timeout=None):
        w0, c0 = time.perf_counter(), time.process_time()
        replies, walls, cpus = [], [], []
        for message in messages:
            message = private_copy(message)
            w, c = time.perf_counter(), time.process_time()
            reply = self.app(message, self.contexts[message.metadata.dst_node_id])
            walls.append(time.perf_counter() - w)
            cpus.append(time.process_time() - c)
            self.tally["up"] += message_to_proto(reply).ByteSize()
            replies.append(reply)
        self.stage_cpu.append(sum(cpus) / len(cpus))
        self.tally.update(
            trips=1,
            site_wall=sum(walls),
            site_cpu=sum(cpus),
            slowest=max(cpus),
            grid_wall=time.perf_counter() - w0,
            grid_cpu=time.process_time() - c0,
        )
        return replies


def main():
    p = argparse.ArgumentParser(description=__doc__)
    p.add_argument("--sites", type=int, required=True)
    p.add_argument("--dim", type=int, required=True)
    p.add_argument("--rounds", type=int, default=3)
    p.add_argument("--shares", type=int, help="default: all sites (complete graph)")
    p.add_argument("--threshold", type=int, help="default: a majority of shares")
    p.add_argument("--examples", type=int, default=1000, help="Flower is most precise at 1000")
    a = p.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    n, shares = a.sites, a.shares or a.sites
    threshold = a.threshold or shares // 2 + 1
    vectors = {
        100 + i: np.random.default_rng(i).random(a.dim, dtype=np.float32) * 2 - 1 for i in range(n)
    }
    exact = sum(v.astype(np.float64) for v in vectors.values()) / n

    def client_fn(context: Context):
        return Fixed(vectors[context.node_id], a.examples).to_client()

    grid = DirectGrid(ClientApp(client_fn=client_fn, mods=[secaggplus_mod]), vectors)
    seen, rows = [], []

    def per_site_metrics(results):  # what the server can read about each site
        seen[:] = results
        return {}

    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=n,
        min_available_clients=n,
        fit_metrics_aggregation_fn=per_site_metrics,
        initial_parameters=ndarrays_to_parameters([np.zeros(a.dim, np.float32)]),
    )
    secagg = SecAggPlusWorkflow(num_shares=shares, reconstruction_threshold=threshold)

    def timed_round(_, context):
        grid.tally, grid.stage_cpu = collections.Counter(), []
        w, c = time.perf_counter(), time.process_time()
        secagg(grid, context)
        w, c, t = time.perf_counter() - w, time.process_time() - c, grid.tally
        server = c - t["grid_cpu"]
        got = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0]
        rows.append(
            {
                "seconds_per_round": w - t["grid_wall"] + t["site_wall"],
                "cpu_seconds_per_round": server + t["site_cpu"],
                "server_cpu_s": server,
                "site_cpu_s": t["site_cpu"] / n,
                "critical_path_s": server + t["slowest"],
                "upload_bytes_per_site": t["up"] // n,
                "round_trips": t["trips"],
                "max_abs_error": float(np.abs(got - exact).max()),
            }
        )

    context = LegacyContext(
        Context(1, 1, {}, RecordDict(), {}), ServerConfig(num_rounds=a.rounds), strategy
    )
    DefaultWorkflow(fit_workflow=timed_round, evaluate_workflow=lambda *_: None)(grid, context)
    out = {k: statistics.median(r[k] for r in rows) for k in rows[0]}
    out["max_abs_error"] = max(r["max_abs_error"] for r in rows)
    print(
        json.dumps(
            dict(
                peer=f"flwr {flwr.__version__}",
                sites=n,
                dim=a.dim,
                rounds=a.rounds,
                shares=shares,
                threshold=threshold,
                **{
                    k: float(f"{v:.4g}") if isinstance(v, float) and "bytes" not in k else int(v)
                    for k, v in out.items()
                },
                site_cpu_by_stage_s=[round(s, 4) for s in grid.stage_cpu],
                server_saw_in_clear=[seen[0][0], dict(seen[0][1])],
                peak_rss_mb=resource.getrusage(0).ru_maxrss // 1024,
                load1=round(os.getloadavg()[0], 2),
            )
        )
    )


if __name__ == "__main__":
    main()
