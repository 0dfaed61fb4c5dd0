"""TLS, SASL and the documented ACLs, against a real broker."""

import os
import re
import socket
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from deployment_fixture import DeploymentFixture, require_program, wait_until
from helpers import generate_synthetic_messages, make_answer, run_consense, summarize_verdicts, write_lines
from kafka import KafkaAdminClient, admin, errors
from secure_broker import (
    KEY_PASSWORD,
    PASSWORD,
    create_secure_broker,
    create_unsigned_token,
    make_certificates,
    start_token_server,
)

from consense.core.errors import ConsenseError
from consense.stream.kafka.client import oauth
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.internals import cluster_connection
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.security import SecurityConfig
from consense.stream.kafka.client.types import Connection
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import Topics, ensure_input_topics, fetch_partition_counts

SECURITY_DOC_PATH = Path(__file__).parents[4] / "docs" / "security.md"


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    require_program("openssl")
    make_certificates(directory := tmp_path_factory.mktemp("certificates"))
    return directory


def parse_documented_acls():
    def get_enum_member(enum_type, name):
        return enum_type[re.sub(r"(?<=.)(?=[A-Z])", "_", name.strip()).upper()]

    for row in re.findall(r"^\| (`.*) \|$", SECURITY_DOC_PATH.read_text().split("## ACLs")[1], re.MULTILINE):
        commands, resource, names, operations = row.replace("`", "").split(" | ")
        for name in names.split(", "):
            pattern_type = admin.ACLResourcePatternType["PREFIXED" if name.endswith("*") else "LITERAL"]
            pattern = admin.ResourcePattern(
                get_enum_member(admin.ResourceType, resource), f"safe{name[1:].rstrip('*')}", pattern_type
            )
            for command in commands.split(", "):
                for operation in operations.split(", "):
                    permission = get_enum_member(admin.ACLOperation, operation), admin.ACLPermissionType.ALLOW
                    yield admin.ACL(f"User:{command.split()[-1]}", "*", *permission, pattern)


@pytest.fixture(scope="module")
def broker(java, certificate_directory, tmp_path_factory):
    """A broker with one user for each command, granted only that command's documented ACLs."""
    acls = list(parse_documented_acls())
    with create_secure_broker(tmp_path_factory.mktemp("secured"), certificate_directory) as secure_broker:
        with KafkaAdminClient(bootstrap_servers=secure_broker.bootstrap) as client:
            assert not client.create_acls(acls)["failed"]
            users = [
                (user, admin.ScramMechanism.SCRAM_SHA_512) for user in {acl.principal[5:] for acl in acls}
            ]
            for user, mechanism in *users, ("short", admin.ScramMechanism.SCRAM_SHA_256):
                client.alter_user_scram_credentials(
                    [admin.UserScramCredentialUpsertion(user, mechanism, PASSWORD)]
                )
        # The broker applies changes in order, so a login as the last user implies that all are applied.
        last_login = SecurityConfig(
            None, "SCRAM-SHA-256", "short", PASSWORD, certificate_directory / "ca.pem"
        )
        wait_until(lambda: not get_connection_error(secure_broker, "SASL_SSL", last_login))
        yield secure_broker


def build_connection(broker, listener, security, host="127.0.0.1", **kafka_options):
    address = f"{host}:{broker.ports[listener]}" if listener else broker.bootstrap
    return Connection(address, security.build_options(kafka_options))


def get_connection_error(*arguments, **options):
    try:
        fetch_partition_counts(build_connection(*arguments, **options), [])
    except ConsenseError as error:
        return error


def run_with_password(*arguments, password=PASSWORD, **options):
    result = run_consense(*arguments, env={**os.environ, "CONSENSE_SASL_PASSWORD": password}, **options)
    assert "s3cret" not in result.stdout + result.stderr
    return result


def test_each_command_works_with_only_its_documented_acls(broker, certificate_directory, tmp_path):
    config = tmp_path / "consense.toml"
    config.write_text(
        f'bootstrap = "127.0.0.1:{broker.ports["SASL_SSL"]}"\n'
        f'tls-ca = "{os.path.relpath(certificate_directory / "ca.pem", tmp_path)}"\n[kafka]\nfetch_max_wait_ms = 50'
    )

    def run_command(command, *arguments, user=None, **options):
        login = "--config", config, "--sasl-username", user or command.split()[-1], "--prefix", "safe"
        return run_with_password(*command.split(), *arguments, *login, **options)

    answers, assessments = generate_synthetic_messages(4)
    inputs = write_lines(tmp_path / "runs", [*answers, make_answer("9", slot="shoe")])
    assessment_arguments = "--assessments", write_lines(tmp_path / "key", assessments[:5])
    (schema := tmp_path / "slots.toml").write_text('[slots.shoe]\nvalues = "single"')
    run_arguments = "--until-idle", "--frozen", "--partitions", 1, "--state-dir", tmp_path / "state"

    run_command("replay", inputs, *assessment_arguments, "--schema", schema, "--partitions", 1)
    run_command("run", *run_arguments)
    assert "unknown_slot" in run_command("dead-letters list").stdout
    run_command("disable", "north_1")
    run_command("enable", "north_1")
    run_command("run", *run_arguments, "--schema", schema)
    assert run_command("dead-letters resend").stderr == "resent 1\n"
    run_command("run", *run_arguments, "--schema", schema)
    expected = summarize_verdicts(
        run_consense("validate", inputs, *assessment_arguments, "--frozen", "--schema", schema).stdout
    )
    assert (
        summarize_verdicts(run_command("export").stdout)
        == expected
        == DeploymentFixture(broker, "safe", tmp_path).summarize_export()
    )
    assert "shoe" in run_command("explain", "e", "shoe", "--schema", schema).stdout

    assert "not complete" in run_command("erase", "e", "--yes", "--timeout", 0, status=1).stderr
    [may_delete] = (acl for acl in parse_documented_acls() if acl.operation == admin.ACLOperation.DELETE)
    with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as client:
        acl_filter = admin.ACLFilter(
            "User:run", "*", may_delete.operation, may_delete.permission_type, may_delete.resource_pattern
        )
        client.delete_acls([acl_filter])
        assert run_command("run", *run_arguments, "--schema", schema).stderr.count("permission Delete") == 1
        client.create_acls([may_delete])
    assert "permission" not in run_command("run", *run_arguments, "--schema", schema).stderr
    assert DeploymentFixture(broker, "safe", tmp_path).read_records("journal")[0]["offset"] > 0
    assert "grant" in run_command("export", user="replay", status=1).stderr
    assert not any(
        b"s3cret" in path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("command", ["run", "export"])
@pytest.mark.parametrize(
    ("host", "ca", "password", "cause"),
    [
        ("127.0.0.1", "ca.pem", "s3cret-but-wrong", "check the user name and password"),
        ("127.0.0.1", "untrusted.pem", PASSWORD, "--tls-ca contains its CA"),
        ("localhost", "ca.pem", PASSWORD, "not valid for 'localhost'"),
        ("127.0.0.1", None, "", "the broker expects TLS"),
    ],
)
def test_misconfiguration_exits_with_one_line_error(
    broker, certificate_directory, tmp_path, command, host, ca, password, cause
):
    options = ["--bootstrap", f"{host}:{broker.ports['SASL_SSL']}"]
    options += ["--tls-ca", certificate_directory / ca, "--sasl-username", "run"] if ca else []
    options += ["--state-dir", tmp_path] if command == "run" else []
    [line] = run_with_password(command, *options, password=password, status=1).stderr.splitlines()
    assert cause in line and "timed out" not in line


def test_sasl_plain_and_mutual_tls_read_passwords_from_files(broker, certificate_directory, tmp_path, prefix):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    (tmp_path / "key-password").write_text(KEY_PASSWORD)
    replay_arguments = (
        "replay",
        write_lines(tmp_path / "in", [make_answer("Rome")]),
        "--prefix",
        prefix,
        "--tls-ca",
        certificate_directory / "ca.pem",
    )
    plain = (
        "--sasl-mechanism",
        "plain",
        "--sasl-username",
        "plain",
        "--sasl-password-file",
        tmp_path / "password",
    )
    run_consense(*replay_arguments, "--bootstrap", f"127.0.0.1:{broker.ports['SASL_SSL']}", *plain)
    mutual_tls_arguments = (
        "--tls-cert",
        certificate_directory / "client.pem",
        "--tls-key",
        certificate_directory / "client.key",
    )
    mutual_tls_arguments += "--tls-key-password-file", tmp_path / "key-password"
    run_consense(*replay_arguments, "--bootstrap", f"127.0.0.1:{broker.ports['SSL']}", *mutual_tls_arguments)
    assert len(DeploymentFixture(broker, prefix, tmp_path).read_records("answers")) == 2


def test_connection_errors_report_their_cause(broker, certificate_directory, monkeypatch):
    ca = certificate_directory / "ca.pem"
    client = {
        "ca": ca,
        "cert": certificate_directory / "client.pem",
        "key": certificate_directory / "client.key",
    }
    for listener, security, cause in [
        (
            "SASL_SSL",
            SecurityConfig(None, "PLAIN", "plain", "s3cret-but-wrong", ca),
            "user name and password",
        ),
        ("SASL_SSL", SecurityConfig(None, "PLAIN", "plain", PASSWORD), "--tls-ca"),
        ("SSL", SecurityConfig(ca=ca), "--tls-cert"),
        (
            "SSL",
            SecurityConfig(
                ca=ca,
                cert=certificate_directory / "untrusted.pem",
                key=certificate_directory / "untrusted.key",
            ),
            "--tls-cert",
        ),
        (
            "SSL",
            SecurityConfig(username="run", password=PASSWORD, **client, key_password=KEY_PASSWORD),
            "this port does not use SASL",
        ),
        ("SSL", SecurityConfig(**client), "the TLS key is encrypted"),
        ("SSL", SecurityConfig(**client, key_password="s3cret-but-wrong"), "the key's password"),
        ("SSL", SecurityConfig(ca=certificate_directory / "ca.key"), "certificates in PEM"),
    ]:
        error = get_connection_error(broker, listener, security)
        assert type(error) is ConsenseError and cause in str(error) and "s3cret" not in str(error)
    login = SecurityConfig(username="run", password=PASSWORD, ca=ca)
    assert not get_connection_error(broker, "SASL_SSL", login, "localhost", ssl_check_hostname=False)

    monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_S", 2)
    assert "check that this port uses TLS" in str(get_connection_error(broker, None, SecurityConfig(ca=ca)))
    assert "check whether this port requires SASL" in str(
        get_connection_error(broker, "SASL_SSL", SecurityConfig(ca=ca))
    )


def test_tls_handshake_times_out(monkeypatch):
    monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_S", 1)
    monkeypatch.setitem(cluster_connection._DEFAULT_OPTIONS, "socket_connection_setup_timeout_ms", 100)
    with (
        socket.create_server(("127.0.0.1", 0)) as unresponsive_server,
        pytest.raises(BrokerError, match="handshake failed"),
    ):
        fetch_partition_counts(
            Connection(
                f"127.0.0.1:{unresponsive_server.getsockname()[1]}", SecurityConfig("SSL").build_options({})
            ),
            [],
        )


def test_tls_cpu_overhead_is_bounded(broker, certificate_directory, prefix):
    records = [(None, os.urandom(500_000)) for _ in range(64)]

    def measure_cpu_seconds(connection, name):
        """Return the CPU seconds to write and read `records`. CPU time is insensitive to system load."""
        topics = Topics.from_prefix(f"{prefix}-{name}")
        ensure_input_topics(connection, topics, 8)
        start_time = time.process_time()
        with closing(Producer(connection)) as producer:
            for index in range(8):
                producer.send(topics.answers, records[index::8], partition=index)
            producer.commit()
        fetches = Deployment(connection, prefix, topics).read_compacted_topic(topics.answers)
        assert {value for fetched in fetches for value in fetched.values} == {value for _, value in records}
        return time.process_time() - start_time

    secure = build_connection(
        broker, "SASL_SSL", SecurityConfig(None, "PLAIN", "plain", PASSWORD, certificate_directory / "ca.pem")
    )
    tls, plain = (
        measure_cpu_seconds(secure, "tls"),
        measure_cpu_seconds(Connection(broker.bootstrap), "plain"),
    )
    print(f"TLS {tls:.2f} s, plaintext {plain:.2f} s")
    assert tls < 3 * plain + 0.5


@pytest.fixture
def token_server(certificate_directory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_token_server(certificate_directory) as server:
        yield server


def test_oauth_token_file_is_read_for_each_connection(broker, certificate_directory, tmp_path, monkeypatch):
    (path := tmp_path / "token").write_text(expired_token := create_unsigned_token("plain", -600))
    security = SecurityConfig(ca=certificate_directory / "ca.pem", token_file=path, extensions="cluster=a")
    connection = build_connection(broker, "SASL_SSL", security)
    with pytest.raises(ConsenseError, match="invalid_token") as raised:
        fetch_partition_counts(connection, [])
    assert raised.type is ConsenseError and expired_token not in str(raised.value)

    path.write_text(create_unsigned_token("plain") + "\n")
    assert fetch_partition_counts(connection, []) == {}

    path.unlink()
    monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_S", 1)
    with pytest.raises(BrokerError, match="cannot read --sasl-token-file"):
        fetch_partition_counts(connection, [])


def test_oauth_client_credentials(broker, certificate_directory, token_server, tmp_path, prefix):
    arguments = "--bootstrap", f"127.0.0.1:{broker.ports['SASL_SSL']}", "--prefix", prefix
    arguments += "--tls-ca", certificate_directory / "ca.pem", "--sasl-token-url", token_server.url
    arguments += "--sasl-username", "client:1", "--sasl-scope", "kafka write"
    run_with_password(
        "replay", write_lines(tmp_path / "in", [make_answer("Rome")]), *arguments, "--partitions", 1
    )
    assert token_server.requests == [
        (f"client%3A1:{PASSWORD}", "grant_type=client_credentials&scope=kafka+write")
    ]

    run_arguments = "--until-idle", "--frozen", "--partitions", 1, "--state-dir", tmp_path / "state"
    result = run_with_password("run", *run_arguments, *arguments)
    assert token_server.response["access_token"] not in result.stderr
    assert "Rome" in run_with_password("export", *arguments).stdout

    token_server.status = 401
    [line] = run_with_password("export", *arguments, status=1).stderr.splitlines()
    assert "HTTP status 401" in line and "timed out" not in line


def create_token_provider(token_server, ca):
    security = SecurityConfig(username="client", password=PASSWORD, ca=ca, token_url=token_server.url)
    return security.build_options({})["sasl_oauth_token_provider"]


def test_oauth_token_is_refreshed_before_expiry(certificate_directory, token_server, monkeypatch):
    provider = create_token_provider(token_server, certificate_directory / "ca.pem")

    def get_token(now_s, status, next_token):
        monkeypatch.setattr(oauth, "time", SimpleNamespace(monotonic=lambda: now_s))
        token_server.status, token_server.response = status, {"access_token": next_token, "expires_in": "100"}
        return provider.token()

    assert get_token(0, 200, "first") == get_token(79, 200, "second") == get_token(81, 503, "") == "first"
    with pytest.raises(errors.KafkaConnectionError, match="HTTP status 503"):
        get_token(101, 503, "")
    assert get_token(110, 200, "second") == "second"
    assert get_token(191, 200, "third") == "third"


@pytest.mark.parametrize(
    ("ca", "status", "response", "cause", "request_count"),
    [
        ("ca.pem", 302, {}, "HTTP status 302", 1),
        ("ca.pem", 200, {"token": "s3cret"}, "valid access_token", 1),
        ("ca.pem", 200, {"access_token": "s3cret\x01"}, "valid access_token", 1),
        ("untrusted.pem", 200, {}, "certificate verify failed", 0),
    ],
)
def test_oauth_endpoint_errors(
    certificate_directory, token_server, ca, status, response, cause, request_count
):
    token_server.status, token_server.response = status, response
    with pytest.raises(errors.KafkaError, match=cause) as raised:
        create_token_provider(token_server, certificate_directory / ca).token()
    assert "s3cret" not in str(raised.value) and len(token_server.requests) == request_count
