"""Translates kafka-python exceptions: `BrokerError` if a retry can succeed, otherwise `ConsenseError`."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from consense.core.errors import ConsenseError


class BrokerError(ConsenseError):
    """A retriable failure: the broker is unreachable or slow, or this client was fenced or rebalanced.

    The caller discards its uncommitted work and retries. A permanent failure is a plain `ConsenseError`.
    """


class TlsExpectedError(errors.KafkaConnectionError):  # type: ignore[misc]
    """The response to a plaintext request was a TLS alert."""


# X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH in OpenSSL.
_NAME_MISMATCH_CODES = (62, 64)
_CLIENT_CERTIFICATE_ALERT = re.compile(r"ALERT_(\w*CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)")
_RECORD_SIZE_HINT = "increase the topic's max.message.bytes"

_PERMANENT_ERROR_HINTS: dict[type[Exception], str] = {
    errors.SaslAuthenticationFailedError: "check the user name and password, the token or the AWS credentials",
    errors.UnsupportedSaslMechanismError: "set --sasl-mechanism to one that the broker supports",
    errors.IllegalSaslStateError: "this port does not use SASL, so check --security-protocol",
    TlsExpectedError: "set --security-protocol to SSL or SASL_SSL",
    errors.AuthorizationError: "grant this user access to the topics, the group and the transactional id",
    errors.KafkaConfigurationError: "check the Kafka options",
    errors.UnsupportedVersionError: "use Kafka 2.8 or later",
    errors.InvalidTopicError: "choose another topic name",
    errors.InvalidGroupIdError: "choose another group name",
    errors.InconsistentGroupProtocolError: "another program uses this group, so choose another name",
    errors.InvalidSessionTimeoutError: "choose a session timeout within the broker's limits",
    errors.InvalidTransactionTimeoutError: "increase the broker's transaction.max.timeout.ms",
    errors.MessageSizeTooLargeError: _RECORD_SIZE_HINT,
    errors.RecordListTooLargeError: _RECORD_SIZE_HINT,
    errors.InvalidRecordError: "check the topic's configuration (a compacted topic requires keys)",
    errors.InvalidPartitionsError: "choose another partition count",
    errors.InvalidConfigurationError: "create the topic manually",
    errors.PolicyViolationError: "create the topic manually, within the cluster's policy",
    errors.LogTruncationError: "the cluster lost acknowledged records, so restore them or use a new prefix",
}


def get_error_hint(error: BaseException | None) -> str | None:
    """Return the corrective action for a permanent `error`, or None if it is retriable or None."""
    if error is None:
        return None
    if tls_error := _find_tls_error(error):
        return _get_tls_hint(tls_error)
    error_types = [type(error)]
    # For an unexpected error code, kafka-python raises the base class with the code only in its message.
    if type(error) is errors.KafkaError:
        error_types += [errors.for_code(int(code)) for code in re.findall(r"\[Error (\d+)\]", str(error))]
    for permanent_type, hint in _PERMANENT_ERROR_HINTS.items():
        if any(issubclass(error_type, permanent_type) for error_type in error_types):
            return hint
    return None


def _find_tls_error(error: BaseException) -> ssl.SSLError | None:
    causes = (error, error.__cause__, *error.args)
    return next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None)


def _get_tls_hint(error: ssl.SSLError) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _NAME_MISMATCH_CODES:
            return "use a name that is in the broker's certificate, in --bootstrap and in its advertised.listeners"
        return "check that the broker's certificate has not expired, and that --tls-ca contains its CA"
    if _CLIENT_CERTIFICATE_ALERT.search(getattr(error, "reason", None) or ""):
        return "the broker rejected the TLS handshake, so check --tls-cert and --tls-key"
    return None


def format_error(error: BaseException) -> str:
    """Return a one-line description of `error`."""
    tls_error = _find_tls_error(error)
    if isinstance(tls_error, ssl.SSLCertVerificationError):
        return f"the broker's certificate failed verification: {tls_error.verify_message.rstrip('.')}"
    return re.sub(r" \(_ssl\.c:\d+\)", "", " ".join(str(error).split())) or type(error).__name__


def translate_error(error: BaseException, action: str) -> ConsenseError:
    """Return a `BrokerError` if `error` is retriable, otherwise a `ConsenseError` with a hint.

    Args:
        error: A kafka-python or socket exception.
        action: The verb phrase that follows "cannot" in the message.
    """
    message = f"cannot {action}: {format_error(error)}"
    hint = get_error_hint(error)
    return BrokerError(message) if hint is None else ConsenseError(f"{message}; {hint}")


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Re-raise kafka-python and socket exceptions as `translate_error(error, action)`."""
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise translate_error(error, action) from error


def raise_for_error_code(error_code: int, *details: object) -> None:
    """Raise the kafka-python exception for a nonzero `error_code`, with `details` as its message."""
    if error_code:
        raise errors.for_code(error_code)(": ".join(str(detail) for detail in details if detail))
