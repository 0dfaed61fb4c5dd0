"""Validation of the OAUTHBEARER and AWS_MSK_IAM settings. No connection is opened."""

import json
import os
import sys
from pathlib import Path

import pytest
from kafka.net.sasl import get_sasl_mechanism

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.security import SecurityConfig

CLIENT = {"username": "client", "password": "s3cret"}
MSK_CONFIG = SecurityConfig(mechanism="AWS_MSK_IAM")


@pytest.fixture(autouse=True)
def dummy_aws_environment(monkeypatch):
    """Restrict botocore to dummy credentials: no configuration file and no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mechanism": "OAUTHBEARER"}, "needs --sasl-token-file or --sasl-token-url"),
        ({"token_file": Path("s3cret")}, "No such file"),
        ({"token_file": Path(os.devnull)}, "must contain one token"),
        ({"token_file": Path("s3cret"), "token_url": "https://127.0.0.1"}, "--sasl-token-url cannot be used"),
        ({"token_file": Path("s3cret"), "extensions": "auth=s3cret"}, "NAME=VALUE"),
        ({"token_file": Path("s3cret"), "protocol": "SSL"}, "has no SASL"),
        ({"token_url": "https://127.0.0.1", "username": "client"}, "needs a password"),
        ({"token_url": "http://idp.invalid", **CLIENT}, "must use https"),
        ({"token_url": "https://client:s3cret@127.0.0.1", **CLIENT}, "cannot contain credentials"),
        ({"token_url": "https://127.0.0.1:s3cret", **CLIENT}, "not a valid URL"),
        ({"scope": "kafka", **CLIENT}, "--sasl-scope cannot be used with SCRAM-SHA-512"),
        ({"mechanism": "AWS_MSK_IAM", **CLIENT}, "--sasl-username cannot be used"),
        ({"mechanism": "AWS_MSK_IAM", "protocol": "SASL_PLAINTEXT"}, "needs --security-protocol SASL_SSL"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(ConsenseError, match=cause) as raised:
        SecurityConfig(**settings).build_options({})
    assert "s3cret" not in str(raised.value)


def test_msk_without_botocore_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ConsenseError, match=r"\[aws\]"):
        MSK_CONFIG.build_options({})


def test_msk_options_build_an_authentication_message():
    pytest.importorskip("botocore")
    options = MSK_CONFIG.build_options({})
    message = get_sasl_mechanism(options["sasl_mechanism"])(host="127.0.0.1", **options).auth_bytes()
    access_key, _, region, *_ = json.loads(message)["x-amz-credential"].split("/")
    assert (access_key, region) == ("dummy", "eu-west-1") and b"s3cret" not in message


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("AWS_DEFAULT_REGION", "needs a region"),
        ("AWS_ACCESS_KEY_ID", "found no credentials"),
        ("AWS_SECRET_ACCESS_KEY", "cannot load the AWS credentials"),
    ],
)
def test_incomplete_aws_configuration_is_rejected(monkeypatch, variable, cause):
    pytest.importorskip("botocore")
    monkeypatch.delenv(variable)
    with pytest.raises(ConsenseError, match=cause):
        MSK_CONFIG.build_options({})
