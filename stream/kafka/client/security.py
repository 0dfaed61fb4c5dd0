"""Converts the TLS and SASL settings to kafka-python options.

No setting is ignored: it enables its protocol, or raises an error if `protocol` explicitly excludes it.
"""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.oauth import ClientCredentialsTokenProvider, FileTokenProvider

_KEY_PASSWORD_SETTINGS = "CONSENSE_TLS_KEY_PASSWORD or --tls-key-password-file"


@dataclass(frozen=True)
class SecurityConfig:
    """The TLS and SASL settings. If `protocol` is None, it is inferred from the other fields."""

    protocol: str | None = None
    mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    key_password: str | None = field(default=None, repr=False)
    token_file: Path | None = field(default=None, repr=False)
    token_url: str | None = field(default=None, repr=False)
    scope: str | None = None
    extensions: str | None = None

    def build_options(self, kafka_options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the user's `kafka_options` with the security options added.

        Raises:
            ConsenseError: The settings are incomplete or inconsistent, or a TLS file cannot be loaded.
        """
        has_sasl = self.mechanism is not None or bool(self._list_sasl_settings())
        has_ssl_option = any(name.startswith("ssl_") for name in kafka_options)
        has_tls = any((self.ca, self.cert, self.key, self.key_password, has_ssl_option))
        protocol = self.protocol or ("SASL_SSL" if has_sasl else "SSL" if has_tls else "PLAINTEXT")
        options = {**kafka_options, "security_protocol": protocol}
        if protocol.endswith("SSL"):
            options["ssl_context"] = self._build_ssl_context(kafka_options)
        elif has_tls:
            raise ConsenseError(f"TLS settings were given, but --security-protocol {protocol} has no TLS")
        if protocol.startswith("SASL"):
            options |= self._build_sasl_options(protocol)
        elif has_sasl:
            raise ConsenseError(f"SASL settings were given, but --security-protocol {protocol} has no SASL")
        return options

    def _list_sasl_settings(self) -> list[str]:
        """Return the names of the SASL settings that are set, except the mechanism."""
        values = {
            "--sasl-username": self.username,
            "a SASL password": self.password,
            "--sasl-token-file": self.token_file,
            "--sasl-token-url": self.token_url,
            "--sasl-scope": self.scope,
            "--sasl-extensions": self.extensions,
        }
        return [name for name, value in values.items() if value is not None]

    def _reject_other_settings(self, description: str, *allowed_names: str) -> None:
        for name in self._list_sasl_settings():
            if name not in allowed_names:
                raise ConsenseError(f"{name} cannot be used with {description}")

    def _build_sasl_options(self, protocol: str) -> dict[str, Any]:
        mechanism = self.mechanism or (
            "OAUTHBEARER" if self.token_file or self.token_url else "SCRAM-SHA-512"
        )
        options: dict[str, Any] = {"sasl_mechanism": mechanism}
        if mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = self._create_token_provider()
        elif mechanism == "AWS_MSK_IAM":
            self._reject_other_settings(mechanism)
            if protocol != "SASL_SSL":
                raise ConsenseError("AWS_MSK_IAM needs --security-protocol SASL_SSL")
            _check_aws_configuration()
        else:
            self._reject_other_settings(mechanism, "--sasl-username", "a SASL password")
            options["sasl_plain_username"], options["sasl_plain_password"] = self._require_credentials()
        return options

    def _require_credentials(self) -> tuple[str, str]:
        if not self.username:
            raise ConsenseError("SASL needs --sasl-username")
        if not self.password:
            raise ConsenseError("SASL needs a password, from CONSENSE_SASL_PASSWORD or --sasl-password-file")
        return self.username, self.password

    def _create_token_provider(self) -> FileTokenProvider | ClientCredentialsTokenProvider:
        if self.token_file:
            self._reject_other_settings("--sasl-token-file", "--sasl-token-file", "--sasl-extensions")
            return FileTokenProvider(self.token_file, self.extensions)
        if not self.token_url:
            raise ConsenseError("OAUTHBEARER needs --sasl-token-file or --sasl-token-url")
        context = ssl.create_default_context()
        if self.ca:
            context.load_verify_locations(self.ca)
        return ClientCredentialsTokenProvider(
            self.token_url, *self._require_credentials(), self.scope, context, self.extensions
        )

    def _build_ssl_context(self, kafka_options: Mapping[str, Any]) -> ssl.SSLContext:
        """Load the files eagerly: kafka-python would load them for each connection and retry on errors."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.check_hostname = kafka_options.get("ssl_check_hostname", True)
        if self.ca:
            with _translate_load_errors(f"--tls-ca {self.ca}", "provide certificates in PEM format"):
                context.load_verify_locations(self.ca)
        else:
            context.load_default_certs()
        if self.cert:
            hint = (
                "provide a certificate and its key in PEM format, and the key's password if it is encrypted"
            )
            with _translate_load_errors(f"--tls-cert {self.cert} with its key", hint):
                context.load_cert_chain(self.cert, self.key, self._get_key_password)
        elif self.key or self.key_password:
            raise ConsenseError("a TLS key, or its password, needs --tls-cert")
        if crl_path := kafka_options.get("ssl_crlfile"):
            with _translate_load_errors("ssl_crlfile", "provide a revocation list in PEM format"):
                context.load_verify_locations(crl_path)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := kafka_options.get("ssl_ciphers"):
            with _translate_load_errors("ssl_ciphers", "provide an OpenSSL cipher list"):
                context.set_ciphers(ciphers)
        return context

    def _get_key_password(self) -> str:
        """The password callback. Without one, OpenSSL would prompt on the terminal."""
        if not self.key_password:
            raise ConsenseError(f"the TLS key is encrypted; provide its password in {_KEY_PASSWORD_SETTINGS}")
        return self.key_password


def _check_aws_configuration() -> None:
    """Resolve the region and credentials eagerly: kafka-python would retry if either were missing."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    except ImportError:
        raise ConsenseError(
            "AWS_MSK_IAM needs botocore; run `pip install '.[aws]'` in the checkout"
        ) from None
    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise ConsenseError("AWS_MSK_IAM needs a region; set AWS_DEFAULT_REGION")
        if (credentials := session.get_credentials()) is None:
            raise ConsenseError(
                "AWS_MSK_IAM found no credentials; attach an IAM role, or set AWS_PROFILE, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise ConsenseError(f"cannot load the AWS credentials: {error}") from None


@contextmanager
def _translate_load_errors(setting: str, hint: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError, ValueError:
        raise ConsenseError(f"cannot use {setting}; {hint}") from None
    except OSError as error:
        raise ConsenseError(f"cannot read {setting}: {error.strerror}") from None
