"""Health probes, metrics and JSON logs of real processes."""

import http.client
import json
import socket
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support.deployment import Deployment, free_port, wait_until


def scrape(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    return text, {(s.name, *s.labels.values()): s.value for s in samples}


def test_probes_metrics_and_logs_follow_a_run_and_metrics_name_no_site(fairsum, tmp_path):
    hub_health, site_health = (f"127.0.0.1:{free_port()}" for _ in range(2))
    metrics = free_port()
    with Deployment(fairsum, tmp_path) as real:
        real.approve_all()
        assert fairsum("health", site_health).code == 1
        agent = real.start_site(0, FAIRSUM_HEALTH=site_health, FAIRSUM_LOG_FORMAT="json")
        wait_until(lambda: fairsum("health", site_health).code == 0)
        assert fairsum("health", site_health, "--ready").code == 1

        options = ["--health", hub_health, "--metrics", f"127.0.0.1:{metrics}"]
        coordinator = real.start_coordinator(*options, "--log-format", "json")
        for address in (hub_health, site_health):
            wait_until(lambda address=address: fairsum("health", address, "--ready").code == 0)
        wait_until(lambda: scrape(metrics)[1]["fairsum_sites_connected",] == 1)
        agent.terminate()
        logged = [json.loads(line) for line in agent.communicate()[1].splitlines()]
        assert (logged[-1]["level"], logged[-1]["exit_code"]) == ("info", 143)
        left = "fairsum_interruptions_total", "site disconnected"
        wait_until(lambda: scrape(metrics)[1]["fairsum_sites_awaited",] == 3)
        text, values = scrape(metrics)
        assert (values[left], values["fairsum_rounds_planned",]) == (1, 4)
        assert "site a" not in text

        for site in list(map(real.site_thread, range(3))):
            site.result(90)
        logged = [json.loads(line) for line in coordinator.communicate(timeout=60)[1].splitlines()]
        assert [each["round"] for each in logged if each.get("event") == "round"] == [1, 2, 3, 4]


def test_a_taken_port_is_a_clear_error(fairsum, tmp_path):
    with Deployment(fairsum, tmp_path) as real, socket.create_server(("127.0.0.1", 0)) as taken:
        command = "coordinator", "run", real.hub, real.proposal_file, "--out", real.run
        for option in ("--health", "--metrics"):
            outcome = fairsum(*command, option, f"127.0.0.1:{taken.getsockname()[1]}")
            assert (outcome.code, f"{option}: cannot listen" in outcome.err) == (1, True)
            assert fairsum(*command, option, "9090").code == 2
