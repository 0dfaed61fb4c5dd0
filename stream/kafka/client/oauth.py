"""Token providers for SASL OAUTHBEARER.

kafka-python calls `token` on its I/O thread, for each connection and re-authentication. A provider raises
`KafkaConnectionError` if a retry can succeed, and otherwise `SaslAuthenticationFailedError`.
Error messages never include a token, a secret, the token file's path or the token URL.
"""

import base64
import re
import ssl
import threading
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib import request
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from consense.core.errors import ConsenseError

# Shorter than the default session timeout, because a request blocks the heartbeats.
REQUEST_TIMEOUT_S = 5.0
RETRY_INTERVAL_S = 2.0
# Lower than the 0.85 of a session's lifetime at which kafka-python re-authenticates.
_REFRESH_FRACTION = 0.8
_MAX_RESPONSE_BYTES = 1 << 20
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_TOKEN_PATTERN = re.compile(r"[!-~]+")
_EXTENSION_PATTERN = re.compile(r"(?!auth=)([A-Za-z]+)=([ -~]+)")


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Base class. `extensions` is None, or comma-separated `NAME=VALUE` pairs to send with each token."""

    def __init__(self, extensions: str | None) -> None:
        self._extensions: dict[str, str] = {}
        for pair in extensions.split(",") if extensions else ():
            if not (match := _EXTENSION_PATTERN.fullmatch(pair.strip())):
                raise ConsenseError(
                    "--sasl-extensions must be comma-separated NAME=VALUE pairs in ASCII, "
                    "where NAME has only letters and is not auth"
                )
            self._extensions[match[1]] = match[2]

    def extensions(self) -> dict[str, str]:
        return self._extensions


class FileTokenProvider(_TokenProvider):
    """Reads the token from `path` on each call. The constructor raises `ConsenseError` if that fails."""

    def __init__(self, path: Path, extensions: str | None = None) -> None:
        super().__init__(extensions)
        self._path = path
        try:
            self.token()
        except errors.KafkaConnectionError as error:
            raise ConsenseError(error.args[0]) from None

    def token(self) -> str:
        # Both errors are retriable: the file can be missing or empty while it is being replaced.
        try:
            token = self._path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise errors.KafkaConnectionError(f"cannot read --sasl-token-file: {error.strerror}") from None
        if not _TOKEN_PATTERN.fullmatch(token):
            raise errors.KafkaConnectionError(
                "--sasl-token-file must contain one token, in ASCII without spaces"
            )
        return token


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class ClientCredentialsTokenProvider(_TokenProvider):
    """Requests tokens with the OAuth 2.0 client credentials grant, and caches them. Thread-safe.

    Args:
        url: The token endpoint. It must use HTTPS unless its host is the loopback interface.
        client_id: Sent with `client_secret` by HTTP Basic authentication.
        client_secret: The client's secret.
        scope: Space-separated scopes to request, or None.
        ssl_context: Verifies the endpoint's certificate.
        extensions: As for the base class.
    """

    def __init__(
        self,
        url: str,
        client_id: str,
        client_secret: str,
        scope: str | None,
        ssl_context: ssl.SSLContext,
        extensions: str | None = None,
    ) -> None:
        super().__init__(extensions)
        _check_token_url(url)
        credentials = base64.b64encode(
            f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        ).decode()
        self._url = url
        self._headers = {"Authorization": f"Basic {credentials}", "Accept": "application/json"}
        self._body = urlencode(
            {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        ).encode()
        # There is no redirect handler, and no proxy for HTTP: either would disclose the secret to another host.
        self._opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler(None if urlsplit(url).scheme == "https" else {}),
            request.HTTPHandler(),
            request.HTTPSHandler(context=ssl_context),
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)
        self._lock = threading.Lock()
        self._token = ""
        self._error: Exception | None = None
        self._refresh_at = self._expires_at = float("-inf")

    def token(self) -> str:
        """Return the cached token, refreshing it if due. A failed refresh raises only after the token expires."""
        with self._lock:
            if (now := time.monotonic()) >= self._refresh_at:
                try:
                    response = self._request_token()
                except errors.KafkaError as error:
                    self._error, self._refresh_at = error, time.monotonic() + RETRY_INTERVAL_S
                else:
                    self._token, self._error = response.access_token, None
                    self._refresh_at = now + _REFRESH_FRACTION * response.expires_in
                    self._expires_at = now + response.expires_in
            if self._error and time.monotonic() >= self._expires_at:
                raise self._error.with_traceback(None)
            return self._token

    def _request_token(self) -> _TokenResponse:
        try:
            http_request = request.Request(self._url, self._body, self._headers)
            with self._opener.open(http_request, timeout=REQUEST_TIMEOUT_S) as http_response:
                body = http_response.read(_MAX_RESPONSE_BYTES)
        except HTTPError as error:
            error.close()
            message = f"--sasl-token-url returned HTTP status {error.code}"
            if error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
                raise errors.KafkaConnectionError(message) from None
            raise errors.SaslAuthenticationFailedError(message) from None
        except OSError as error:
            raise errors.KafkaConnectionError(f"the request to --sasl-token-url failed: {error}") from None
        except HTTPException:
            raise errors.KafkaConnectionError("--sasl-token-url returned an invalid HTTP response") from None
        try:
            response = msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except ValueError:
            response = None
        if response is None or not _TOKEN_PATTERN.fullmatch(response.access_token):
            raise errors.KafkaConnectionError(
                "--sasl-token-url did not return JSON with a valid access_token"
            )
        return response


def _check_token_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = _TOKEN_PATTERN.fullmatch(url) and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConsenseError("--sasl-token-url is not a valid URL")
    if parts.username is not None:
        raise ConsenseError("--sasl-token-url cannot contain credentials; use --sasl-username and a password")
    if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS):
        raise ConsenseError("--sasl-token-url must use https, unless its host is the loopback interface")
