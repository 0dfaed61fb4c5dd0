"""`CONSENSE_*` environment variables: name validation, container link variables and secrets."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path

import click

from consense.core.errors import ConsenseError

PREFIX = "CONSENSE_"
SECRETS = ("sasl_password", "tls_key_password")

# Kubernetes sets these for each service whose name starts with "consense", and Docker for each such link.
_LINK_VARIABLE = re.compile(
    r"""\w*_(
        SERVICE_(HOST|PORT(_\w+)?)= | PORT_\d+_(TCP|UDP|SCTP)(_\w+)?= | PORT=(tcp|udp|sctp):// | NAME=/ | ENV_\w+=
    )""",
    re.VERBOSE,
)


def get_variable_name(name: str) -> str:
    """Return the environment variable for the setting `name`."""
    return PREFIX + name.upper()


def _is_link_variable(variable: str) -> bool:
    return bool(_LINK_VARIABLE.match(f"{variable}={os.environ.get(variable, '')}"))


class SettingOption(click.Option):
    """An option that ignores its environment variable if that is a container link variable."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        # For a service named consense-metrics, Kubernetes sets CONSENSE_METRICS_PORT to a URL.
        return None if _is_link_variable(str(self.envvar)) else super().resolve_envvar_value(ctx)


def format_suggestion(name: str, valid_names: Collection[str], template: str = "{!r}") -> str:
    """Return an error message suffix that suggests the closest valid name, or "" if none is similar.

    Args:
        name: The unknown name.
        valid_names: The candidates.
        template: Format string for the suggested name.
    """
    matches = difflib.get_close_matches(name, valid_names, 1)
    return f"; did you mean {template.format(matches[0])}?" if matches else ""


def check_variables(setting_names: Collection[str]) -> None:
    """Raise ConsenseError for a `CONSENSE_*` variable that is not a setting, secret or link variable."""
    valid_names = {name.upper() for name in (*setting_names, *SECRETS, "config")}
    for variable in sorted(os.environ):
        if (
            variable.startswith(PREFIX)
            and (name := variable.removeprefix(PREFIX)) not in valid_names
            and not _is_link_variable(variable)
        ):
            suggestion = format_suggestion(name.upper(), valid_names, PREFIX + "{}")
            raise ConsenseError(f"unknown variable {variable}{suggestion}")


def get_file_flag(name: str) -> str:
    """Return the flag that specifies the file of the secret `name`."""
    return f"--{name.replace('_', '-')}-file"


def read_secret(name: str, path: Path | None) -> str | None:
    """Return the secret `name` from its environment variable or from `path`, or None if neither is set.

    Error messages never include `path`, because a user may have passed the secret itself as the path.

    Raises:
        ConsenseError: Both sources are set, the file is empty or unreadable, or the secret is not UTF-8.
    """
    value = os.environ.get(get_variable_name(name)) or None
    if value and path:
        raise ConsenseError(f"set either {get_variable_name(name)} or {get_file_flag(name)}, not both")
    source = get_file_flag(name) if path else get_variable_name(name)
    try:
        if path and not (value := path.read_text("utf-8-sig").rstrip("\r\n")):
            raise ConsenseError(f"the file of {source} is empty")
        return value and value.encode().decode()
    except OSError as error:
        raise ConsenseError(f"cannot read {source}: {error.strerror}") from None
    except UnicodeError:
        raise ConsenseError(f"the password in {source} is not UTF-8") from None
