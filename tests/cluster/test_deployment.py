"""What can be checked of the deployment files without a container engine."""

import json
import re
import subprocess
import sys
import tomllib

import kubernetes_validate
import pytest
import yaml

from agent_reach.config.load import load

from support.gateways import ROOT, environment, program, serve, write_config

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
MANIFESTS = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
POD = MANIFESTS[0]["spec"]["template"]["spec"]
NAMES = re.search(r"for name in (.*); do", (ROOT / "docs/deployment.md").read_text())[1].split()
SECRETS = {name: f"{name}-0123456789abcdef0123456789abcdef" for name in NAMES}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_a_manifest_matches_the_schema(manifest):
    kubernetes_validate.validate(manifest, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest | {"spec": manifest["spec"] | {"typo": 1}}, "1.34", strict=True)


def test_the_image_copies_what_exists_and_names_real_extras():
    copied = [name for line in re.findall(r"(?m)^COPY ([^-].*)", DOCKERFILE) for name in line.split()[:-1]]
    assert all((ROOT / name).exists() for name in copied)
    assert set(copied) == set(re.findall(r"!(.*)", (ROOT / ".dockerignore").read_text()))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.search(r"EXTRAS=(.*)", DOCKERFILE)[1].split(",")) <= set(extras)


def test_the_images_command_serves_with_what_compose_gives_it(tmp_path, postgres, redis):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    gateway = json.loads(subprocess.check_output(command, env=environment(SECRETS)))["services"]["gateway"]
    env = gateway["environment"] | {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url}
    assert env.keys() == gateway["environment"].keys()

    declared = yaml.safe_load((DEPLOY / "reach-config.yaml").read_text())
    mounts = [mount["mountPath"] for mount in POD["containers"][0]["volumeMounts"]]
    assert declared["state_dir"] in mounts and declared["state_dir"] in DOCKERFILE
    server = load(write_config(tmp_path, {"server": declared["server"]})).settings.server
    grace_s = POD["terminationGracePeriodSeconds"]
    assert grace_s * 1000 > server.drain_ms + 2 * server.shutdown_timeout_ms and gateway[
        "stop_grace_period"
    ] == "{}m{}s".format(*divmod(grace_s, 60))

    start, *options = json.loads(re.search(r"(?m)^CMD (.*)", DOCKERFILE)[1])
    assert start == "start"
    config = write_config(tmp_path, declared | {"state_dir": "state", "server": {}})
    with serve(config, *options, "--host=127.0.0.1", env=env) as node:
        check = json.loads(
            re.search(r"HEALTHCHECK CMD (.*)", DOCKERFILE)[1].replace(str(server.port), str(node.port))
        )
        subprocess.run([sys.executable, *check[1:]], check=True)
        probes = [probe for name, probe in POD["containers"][0].items() if name.endswith("Probe")]
        assert [node.request("GET", probe["httpGet"]["path"])[0] for probe in probes] == [200] * 3
        assert node.request("GET", "/v1/tools")[0] == 401
        health = node.request("GET", "/healthz", key=SECRETS["AGENT_KEY"])[1]
        assert health["status"] == health["modules"]["cluster"]["status"] == "ok"
