import asyncio
import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.backend import Backend, wait_until
from support.gateways import ROOT, config_for, program, serve, tool, write_config
from support.nodes import workers
from support.workload import SECTIONS, TOOLS, run_workload

KEYS = {"BOT": "key-of-the-bot", "SCRAPER": "key-of-the-scraper"}
ALERTS = ROOT / "deploy/alerts.yaml"


def promtool(*arguments, input=None):
    done = subprocess.run([program("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text, name, **labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [s for s in found if s.name == f"agent_reach_{name}" and labels.items() <= s.labels.items()]


def total(text, name, **labels):
    return sum(sample.value for sample in samples(text, name, **labels))


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    callers = {
        "bot": {"key": "env:BOT"},
        "scraper": {"key": "env:SCRAPER", "scopes": ["metrics:read"], "tools": []},
    }
    with Backend() as backend:
        config = config_for(backend.url, *TOOLS, **SECTIONS | {"callers": callers})
        with serve(write_config(tmp_path_factory.mktemp("metrics"), config), env=KEYS) as server:

            async def call(name, arguments, **options):
                server.invoke(name, arguments, KEYS["BOT"], **options)

            asyncio.run(run_workload(backend, call))
            server.invoke("secret", key=KEYS["BOT"], model='模型 "a"\\\n')
            assert server.request("GET", "/metrics", key=KEYS["BOT"])[0] == 403
            return server.request("GET", "/metrics", key=KEYS["SCRAPER"])[1].decode()


def test_the_metrics_match_a_scripted_workload(scraped):
    stages = ("asked", "parsed", "routed", "completed")
    assert [total(scraped, "reach_total", stage=stage) for stage in stages] == [31, 26, 23, 18]
    assert total(scraped, "calls_total", tool="find", status="succeeded") == 16
    assert total(scraped, "calls_total", tool="(unknown)", code="tool_not_found") == 2
    assert total(scraped, "calls_total", tool="down", code="circuit_open") == 2
    assert total(scraped, "call_duration_seconds_count", tool="find") == 16
    assert total(scraped, "call_duration_seconds_bucket", tool="find", le="100") == 16
    assert total(scraped, "fallback_steps_total", tool="flaky", target="spare", outcome="succeeded") == 2
    assert total(scraped, "model_calls_total", model='模型 "a"\\\n') == 1
    sums = ("retries", "fallbacks", "breaker_trips", "corrected_calls", "cost", "shed")
    assert [total(scraped, f"{name}_total") for name in sums] == [1, 2, 1, 6, 4.5, 0]
    assert [s.value for s in samples(scraped, "calls_awaiting_review")] == [1, 1]
    assert (
        total(scraped, "backend_instances", state="breaker_open") == 1 and total(scraped, "backend_up") == 0
    )
    assert samples(scraped, "dns_failures_total") and "find_book" not in scraped


def test_promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries(scraped, tmp_path):
    promtool("check", "metrics", input=scraped)
    promtool("check", "rules", ALERTS)
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    promtool("check", "rules", write_config(tmp_path, {"groups": [{"name": "panels", "rules": rules}]}))
    used = set(re.findall(r"agent_reach_\w+", ALERTS.read_text() + " ".join(queries)))
    assert len(used) > 10 and used <= set(re.findall(r"(?m)^agent_reach_\w+", scraped))


def test_each_alert_fires_on_its_fault_and_not_before(tmp_path):
    def series(name, healthy, faulty, counts=True):
        """An hour of health, then two of the fault."""
        values = f"0+{healthy}x60 {60 * healthy}+{faulty}x120" if counts else f"{healthy}x60 {faulty}x120"
        return {"series": name if name.startswith("up") else f"agent_reach_{name}", "values": values}

    given = [
        series('up{job="agent-reach"}', 1, 0, False),
        series('reach_total{stage="asked"}', 100, 100),
        series('reach_total{stage="completed"}', 98, 50),
        series('calls_total{tool="t",code=""}', 98, 50),
        series('calls_total{tool="t",code="timeout"}', 2, 50),
        series('fallbacks_total{tool="t"}', 1, 50),
        series('breaker_trips_total{backend="b"}', 0, 1),
        series('shed_total{what="records"}', 0, 1),
        series('backend_up{backend="b"}', 1, 0, False),
        *(series(f'calls_awaiting_review{{status="{s}"}}', 0, 1, False) for s in ("pending", "unknown")),
        *(series(f'module_up{{module="{module}"}}', 1, 0, False) for module in ("ledger", "records")),
    ]
    count = len(yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"])
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    checks = [
        {"expr": firing, "eval_time": at, "exp_samples": [{"labels": "{}", "value": value}]}
        for at, value in (("55m", 0), ("170m", count))
    ]
    test = {"interval": "1m", "input_series": given, "promql_expr_test": checks}
    promtool("test", "rules", write_config(tmp_path, {"rule_files": [str(ALERTS)], "tests": [test]}))


def test_any_worker_answers_for_all(tmp_path, backend):
    config = config_for(backend.url, tool(), metrics={"interval_s": 0.1})
    with workers(tmp_path, config, 2, env={"AGENT_REACH_OPERATOR_KEY": "the-operator-key"}) as (one, two):
        for worker in (one, two, two):
            worker.invoke("t")
        for worker in (one, two):
            text = worker.request("GET", "/metrics")[1].decode()
            assert sorted(sample.value for sample in samples(text, "calls_total")) == [1, 2]
        promtool("check", "metrics", input=text)

        def ask(path):
            return one.request("GET", path, key="the-operator-key")[1]

        wait_until(lambda: ask("/v1/stats")["total"]["calls"] == len(ask("/v1/records")["records"]) == 3)


def test_made_up_action_types_add_few_series_and_metrics_can_be_off(tmp_path, backend):
    policies = [{"name": "all", "match": {"caller": "local"}, "target": "t"}]
    with serve(write_config(tmp_path, config_for(backend.url, tool(), policies=policies))) as server:
        for number in range(230):
            assert server.request("POST", "/v1/execute", {"action_type": f"a{number}"})[0] == 200
        text = server.request("GET", "/metrics")[1].decode()
    assert len(samples(text, "calls_total")) == 202 and total(text, "calls_total", tool="(other)") == 30
    with serve(write_config(tmp_path, {"metrics": {"enabled": False}})) as server:
        assert server.request("GET", "/metrics")[0] == 404
