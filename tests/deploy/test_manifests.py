"""Checks the Docker and Kubernetes manifests against their schemas, the CLI and each other."""

import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from consense.stream.cli.run import run
from consense.stream.kafka.topics import Topics

DEPLOY = Path(__file__).parents[2] / "deploy"
OPTIONS_BY_VARIABLE = {option.envvar: option for option in run.params if option.envvar}
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
WORKERS = {name: service for name, service in SERVICES.items() if "build" in service}


def load_resources(name):
    return {
        resource["kind"]: resource
        for resource in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
    }


KUBERNETES = load_resources("workers.yaml")
CONFIG = KUBERNETES["ConfigMap"]["data"]
POD = KUBERNETES["StatefulSet"]["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]


def test_every_environment_variable_maps_to_an_option():
    files = [path for path in DEPLOY.rglob("*") if path.is_file() and path.name != ".env"]
    variables = {name for path in files for name in re.findall(r"CONSENSE_\w+", path.read_text())}
    assert variables and not variables - OPTIONS_BY_VARIABLE.keys()


def test_every_environment_value_is_valid_for_its_option():
    mount_paths = tuple(mount["mountPath"] for mount in CONTAINER["volumeMounts"])
    for environment in (CONFIG, *(worker["environment"] for worker in WORKERS.values())):
        for name, value in environment.items():
            if value.startswith("/"):
                assert value.startswith(mount_paths)
            else:
                OPTIONS_BY_VARIABLE[name].type(value)


def test_image_has_pinned_base_existing_sources_and_pod_user_id():
    assert re.search(r"(?m)^ARG BASE=python:\d+\.\d+\.\d+-", DOCKERFILE)
    context = POD["securityContext"]
    assert context["runAsUser"] and f"\nUSER {context['runAsUser']}:{context['runAsGroup']}\n" in DOCKERFILE
    included_paths = re.findall(r"(?m)^!(.*)", (DEPLOY.parent / ".dockerignore").read_text())
    assert included_paths and all((DEPLOY.parent / name).exists() for name in included_paths)


def test_compose_file_matches_schema():
    arguments = "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", DEPLOY / "compose.yaml"
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", SERVICES)
def test_service_has_pinned_image_persistent_volume_and_loopback_ports(name):
    service = SERVICES[name]
    assert name in WORKERS or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    sources = [volume.partition(":")[0] for volume in service["volumes"]]
    assert name in sources and all((DEPLOY / source).exists() for source in sources if source != name)


def test_grafana_has_no_default_password():
    assert re.fullmatch(r"\$\{\w+:\?.*\}", SERVICES["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"])


def test_compose_workers_have_unique_ids_valid_bootstrap_and_scrape_targets():
    listeners = re.findall(r"://([^,]+)", SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"])
    [job] = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    targets = []
    for name, worker in WORKERS.items():
        settings = worker["environment"]
        assert settings["CONSENSE_INSTANCE_ID"] == name and settings["CONSENSE_BOOTSTRAP"] in listeners
        targets.append(f"{name}:{settings['CONSENSE_METRICS_PORT']}")
    assert len(targets) == 2 and job["static_configs"] == [{"targets": targets}]
    assert SERVICES["kafka"]["ports"][0].rpartition(":")[0] in listeners


@pytest.mark.parametrize("kind", KUBERNETES)
def test_kubernetes_resources_match_schemas(kind):
    kubernetes_validate.validate(KUBERNETES[kind], "1.31", strict=True)


def test_pod_has_restricted_security_context_instance_id_and_probes():
    assert POD["enableServiceLinks"] is False and POD["securityContext"]["runAsNonRoot"]
    assert POD["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert CONTAINER["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    sources = {item["name"]: item["valueFrom"] for item in CONTAINER["env"]}
    assert sources["CONSENSE_INSTANCE_ID"] == {"fieldRef": {"fieldPath": "metadata.name"}}
    assert CONTAINER["ports"] == [{"name": "metrics", "containerPort": int(CONFIG["CONSENSE_METRICS_PORT"])}]
    for probe, path in {"startup": "/healthz", "liveness": "/healthz", "readiness": "/readyz"}.items():
        assert CONTAINER[f"{probe}Probe"]["httpGet"] == {"path": path, "port": "metrics"}
    [state] = [mount["mountPath"] for mount in CONTAINER["volumeMounts"] if mount["name"] == "state"]
    assert f"CONSENSE_STATE_DIR={state}/" in DOCKERFILE


def test_autoscaler_uses_group_lag_and_is_limited_to_partition_count():
    scaler = load_resources("scaling.yaml")["ScaledObject"]["spec"]
    partitions, prefix = int(CONFIG["CONSENSE_PARTITIONS"]), CONFIG["CONSENSE_PREFIX"]
    assert scaler["scaleTargetRef"]["name"] == KUBERNETES["StatefulSet"]["metadata"]["name"]
    assert 1 <= scaler["minReplicaCount"] <= scaler["maxReplicaCount"] <= partitions
    triggers, topics = [item["metadata"] for item in scaler["triggers"]], Topics.from_prefix(prefix)
    assert [item["topic"] for item in triggers] == [topics.answers, topics.journal]
    for trigger in triggers:
        assert trigger["consumerGroup"] == prefix and int(trigger["lagThreshold"]) > 10 * partitions
