"""Parsing of security settings, Kafka options and environment variables. No connection is opened."""

from pathlib import Path

import click
import pytest

from consense.core.errors import ConsenseError
from consense.stream.cli import options, run, topics
from consense.stream.kafka.client import options as kafka_options

SASL_VARIABLES = {"SASL_USERNAME": "u", "SASL_PASSWORD": "s3cret"}


@pytest.fixture
def parse_settings(monkeypatch, tmp_path):
    def parse_settings(arguments="", toml="", command=topics.export, **variables):
        (tmp_path / "c.toml").write_text(toml)
        for name, value in variables.items():
            monkeypatch.setenv(f"CONSENSE_{name}", value)
        return command.make_context(
            "command", ["--config", str(tmp_path / "c.toml"), *arguments.split()]
        ).params

    return parse_settings


@pytest.mark.parametrize(
    ("arguments", "variables", "protocol"),
    [
        ("", {}, "PLAINTEXT"),
        ("", SASL_VARIABLES, "SASL_SSL"),
        ("--security-protocol sasl_plaintext", SASL_VARIABLES, "SASL_PLAINTEXT"),
        ("--kafka ssl_check_hostname=true", {}, "SSL"),
    ],
)
def test_security_protocol_is_inferred_from_settings(parse_settings, arguments, variables, protocol):
    connection = options.build_connection(parse_settings(arguments, **variables))
    assert connection.options["security_protocol"] == protocol and "s3cret" not in repr(connection)


@pytest.mark.parametrize(
    ("arguments", "toml", "variables", "cause"),
    [
        ("--security-protocol PLAINTEXT", "", SASL_VARIABLES, "has no SASL"),
        ("--security-protocol SSL", "", SASL_VARIABLES, "has no SASL"),
        ("--security-protocol SASL_PLAINTEXT", 'tls-ca = "c.toml"', SASL_VARIABLES, "has no TLS"),
        ("", "", {"SASL_PASSWORD": "s3cret"}, "needs --sasl-username"),
        ("--sasl-username u", "", {}, "needs a password"),
        ("", "", {"TLS_KEY_PASSWORD": "s3cret"}, "needs --tls-cert"),
        ("", "", {**SASL_VARIABLES, "SASL_PASSWORD": "s3cret\udcff"}, "not UTF-8"),
        ("--sasl-password-file s3cret", "", {}, "No such file"),
        ("--sasl-password-file other", "", SASL_VARIABLES, "not both"),
        ("--sasl-password=s3cret", "", {}, "No such option"),
        ("", 'sasl-password = "s3cret"', {}, "use sasl_password_file"),
        ("--kafka sasl_plain_password=s3cret", "", {}, "use CONSENSE_SASL_PASSWORD"),
        ("--kafka s3cret", "", {}, "NAME=VALUE"),
        ("--kafka enable.idempotence=false", "", {}, "enable_idempotence cannot be set: the guarantees"),
        ("--kafka compression_type=gzip", "", {}, "does not use it"),
        ("--kafka linger_ms=s3cret", "", {}, "whole number"),
        ("", "[kafka]\nclient_idd = 's3cret'", {}, "did you mean 'client_id'"),
        ("", "[kafka]\nclient.id = 's3cret'", {}, "single values"),
        ("", "tls-crt = 'x'", {}, "did you mean 'tls_cert'"),
        ("", "", {"SASL_PASWORD": "s3cret"}, "did you mean CONSENSE_SASL_PASSWORD?"),
        ("", "", {"METRIC_PORT": "9100"}, "did you mean CONSENSE_METRICS_PORT?"),
    ],
)
def test_invalid_setting_error_omits_value(parse_settings, arguments, toml, variables, cause):
    with pytest.raises((ConsenseError, click.UsageError)) as error_info:
        options.build_connection(parse_settings(arguments, toml, **variables))
    assert cause in str(error_info.value) and "s3cret" not in str(error_info.value)


def test_kafka_options_are_merged_by_name(parse_settings):
    toml = "[kafka]\nlinger_ms = 1\nfetch_min_bytes = 1\nclient_id = 7\nenable_incremental_fetch_sessions = false"
    settings = parse_settings("--kafka linger_ms=3", toml, KAFKA="linger_ms=2 fetch_min_bytes=2")
    assert kafka_options.parse_kafka_options(settings["kafka"]) == {
        "linger_ms": 3, "fetch_min_bytes": 2, "client_id": "7", "enable_incremental_fetch_sessions": False,
    }  # fmt: skip


def test_container_link_variables_are_ignored(parse_settings):
    address = "tcp://127.0.0.1:9100"
    links = dict.fromkeys(["PORT", "PORT_9100_TCP", "KAFKA_PORT", "METRICS_PORT"], address)
    links |= dict.fromkeys(["SERVICE_HOST", "KAFKA_SERVICE_HOST", "PORT_9100_TCP_ADDR"], "127.0.0.1")
    links |= dict.fromkeys(["SERVICE_PORT", "SERVICE_PORT_METRICS", "KAFKA_PORT_9092_TCP_PORT"], "9100")
    links |= {"NAME": "/web/consense", "KAFKA_ENV_LANG": "C"}
    assert parse_settings("", "metrics-port = 9200", run.run, **links)["metrics_port"] == 9200


def test_documentation_lists_each_reserved_option():
    page = (Path(__file__).parents[3] / "docs" / "security.md").read_text()
    assert all(f"`{name}`" in page for name in kafka_options._RESERVED_OPTIONS)
