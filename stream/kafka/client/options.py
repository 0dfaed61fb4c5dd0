"""Validates user-supplied kafka-python options and topic names. Errors omit option values, which can be secret."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.util import ensure_valid_topic_name

from consense.core.errors import ConsenseError

_LIBRARY_DEFAULTS = {**KafkaProducer.DEFAULT_CONFIG, **KafkaConsumer.DEFAULT_CONFIG}

# The exactly-once guarantees depend on these options.
_RESERVED_OPTIONS = {
    "acks", "allow_auto_create_topics", "api_version", "auto_offset_reset", "check_crcs", "enable_auto_commit",
    "enable_idempotence", "isolation_level", "max_in_flight_requests_per_connection", "max_request_size",
    "metadata_max_age_ms", "partition_assignment_strategy", "partitioner", "retries", "transaction_timeout_ms",
    "transactional_id",
}  # fmt: skip
# These options are set through a consense setting.
_REPLACEMENT_SETTINGS = {
    "bootstrap_servers": "--bootstrap",
    "group_id": "--prefix",
    "group_instance_id": "--instance-id",
    "session_timeout_ms": "--session-timeout",
    "security_protocol": "--security-protocol",
    "sasl_mechanism": "--sasl-mechanism",
    "sasl_plain_username": "--sasl-username",
    "sasl_plain_password": "CONSENSE_SASL_PASSWORD or --sasl-password-file",
    "sasl_oauth_token_provider": "--sasl-token-file or --sasl-token-url",
    "ssl_cafile": "--tls-ca",
    "ssl_certfile": "--tls-cert",
    "ssl_keyfile": "--tls-key",
    "ssl_password": "CONSENSE_TLS_KEY_PASSWORD or --tls-key-password-file",
}
# These options take Python objects, or configure unused parts of kafka-python.
_UNSUPPORTED_OPTIONS = {
    "auto_commit_interval_ms", "batch_size", "bootstrap_timeout_ms", "compression_type", "consumer_timeout_ms",
    "default_offset_commit_callback", "kafka_client", "key_deserializer", "key_serializer", "max_block_ms",
    "max_poll_records", "receive_buffer_bytes", "selector", "send_buffer_bytes", "socket_options", "ssl_context",
    "value_deserializer", "value_serializer",
    *(name for name in _LIBRARY_DEFAULTS if name.startswith(("metric", "sasl_"))),
}  # fmt: skip


def check_topic_names(names: Iterable[str]) -> None:
    """Raise `ConsenseError` if any of `names` is not a valid Kafka topic name."""
    for name in names:
        try:
            ensure_valid_topic_name(name)
        except ValueError as error:
            raise ConsenseError(f"invalid topic name {name!r}: {error}") from error


def check_option_names(names: Iterable[str]) -> None:
    """Raise `ConsenseError` if any of `names` is an unknown or reserved kafka-python option."""
    for name in names:
        if name not in _LIBRARY_DEFAULTS:
            suggestion = "".join(
                f"; did you mean {match!r}?" for match in get_close_matches(name, _LIBRARY_DEFAULTS, 1)
            )
            raise ConsenseError(
                f"unknown Kafka option {name!r}{suggestion or '; use the names of kafka-python'}"
            )
        if name in _RESERVED_OPTIONS:
            raise ConsenseError(f"the Kafka option {name} cannot be set: the guarantees depend on it")


def parse_kafka_options(raw_options: Mapping[str, str]) -> dict[str, Any]:
    """Convert each value in `raw_options` to the type of kafka-python's default for that option.

    Raises:
        ConsenseError: An option is unknown or cannot be set, or its value has the wrong type.
    """
    check_option_names(raw_options)
    for name in raw_options:
        if name in _REPLACEMENT_SETTINGS:
            raise ConsenseError(f"the Kafka option {name} cannot be set: use {_REPLACEMENT_SETTINGS[name]}")
        if name in _UNSUPPORTED_OPTIONS:
            raise ConsenseError(f"the Kafka option {name} cannot be set: consense does not use it")
    return {name: _parse_value(name, text) for name, text in raw_options.items()}


def _parse_value(name: str, text: str) -> object:
    if isinstance(_LIBRARY_DEFAULTS[name], bool):
        if text.lower() not in ("true", "false"):
            raise ConsenseError(f"the Kafka option {name} must be true or false")
        return text.lower() == "true"
    if isinstance(_LIBRARY_DEFAULTS[name], int):
        if not (text.isdecimal() and len(text) <= 10 and int(text) < 1 << 31):
            raise ConsenseError(f"the Kafka option {name} must be a whole number from 0 to 2147483647")
        return int(text)
    return text
