"""Options that several commands share.

Precedence of a setting, highest first: flag, `CONSENSE_*` variable, `--config` file, default.
"""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import environment
from consense.stream.defaults import DEFAULT_METHOD, METHOD_NAMES, OUTPUT_FORMATS, SASL_MECHANISMS

if TYPE_CHECKING:
    from consense.core.methods.registry import PipelineConfig
    from consense.stream.formats.tac_queries import Query
    from consense.stream.kafka.client.types import Connection
    from consense.stream.kafka.deployment import Deployment

Settings = dict[str, Any]
"""The parsed options of a command, by parameter name."""

_SETTING_NAMES: set[str] = set()
_PATH_SETTINGS = (
    "model", "schema", "lists", "state_dir",
    "sasl_password_file", "sasl_token_file", "tls_ca", "tls_cert", "tls_key", "tls_key_password_file",
)  # fmt: skip
_KAFKA_META_KEY, _CONFIG_META_KEY = "consense.kafka", "consense.config"
_TOPIC_NAMES = ("answers", "assessments", "journal", "verdicts", "dead_letters")
_LIMIT_HELP = {
    "filler_chars": "Maximum characters per filler. [default: 4096]",
    "answer_bytes": "Maximum bytes per answer. [default: 64 KiB]",
    "key_fillers": "Maximum distinct fillers per key. [default: 2000]",
    "key_answers": "Maximum answers per key. [default: 50000]",
    "key_bytes": "Maximum bytes per key. [default: 32 MiB]",
    "systems": "Maximum systems per journal partition. [default: 20000]",
}


def define_setting[F: Callable[..., Any]](flag: str, **attributes: Any) -> Callable[[F], F]:
    """Return a `click.option` decorator for a value that a variable or the config file can also set.

    Args:
        flag: The long flag, from which the variable name and the config key are derived.
        **attributes: Passed to `click.option`.
    """
    name = flag.split("/")[0].removeprefix("--").replace("-", "_")
    _SETTING_NAMES.add(name)
    return click.option(
        flag,
        cls=environment.SettingOption,
        envvar=environment.get_variable_name(name),
        show_default=True,
        **attributes,
    )


def combine_options[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that applies `options`, preserving their order in `--help`."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Callback of `--config`: validate the environment, and load `path` as the option defaults."""
    environment.check_variables(_SETTING_NAMES)
    if path is None:
        return
    context.meta[_CONFIG_META_KEY] = path
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ConsenseError(f"{path}: not valid TOML: {error}") from None
    values = {name.replace("-", "_"): value for name, value in table.items()}
    kafka = context.meta[_KAFKA_META_KEY] = values.pop("kafka", {})
    if not isinstance(kafka, dict) or any(isinstance(value, dict | list) for value in kafka.values()):
        raise ConsenseError(
            f"{path}: [kafka] must be a table of single values, such as fetch_max_wait_ms = 100"
        )
    if "ssl_crlfile" in kafka:
        kafka["ssl_crlfile"] = path.parent / str(kafka["ssl_crlfile"])
    for name, value in values.items():
        if name in environment.SECRETS:
            raise ConsenseError(
                f"{path}: a password is not a setting; use {name}_file or {environment.get_variable_name(name)}"
            )
        if name not in _SETTING_NAMES:
            raise ConsenseError(
                f"{path}: unknown setting {name!r}{environment.format_suggestion(name, _SETTING_NAMES)}"
            )
        if isinstance(value, dict | list):
            raise ConsenseError(f"{path}: {name} takes one value")
        values[name] = str(path.parent / str(value)) if name in _PATH_SETTINGS else str(value)
    context.default_map = values


def _merge_kafka_options(
    context: click.Context, _: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    """Merge the `[kafka]` table, `CONSENSE_KAFKA` and the flags in `pairs`. The last value of a name is used."""
    entries = list(context.meta.get(_KAFKA_META_KEY, {}).items())
    for pair in *os.environ.get(environment.get_variable_name("kafka"), "").split(), *pairs:
        if "=" not in pair:
            raise click.BadParameter("expected NAME=VALUE")
        entries.append(pair.split("=", 1))
    return {name.replace("-", "_").replace(".", "_"): str(value) for name, value in entries}


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

config = click.option(
    "--config", type=FILE, envvar="CONSENSE_CONFIG", is_eager=True, expose_value=False, callback=_read_config,
    help="A TOML file of settings, with the option names as keys.",
)  # fmt: skip
assessments = click.option(
    "--assessments",
    metavar="F",
    multiple=True,
    help="JSON Lines, CSV, Parquet, a review queue or a TAC key. Repeatable.",
)
inputs = combine_options(click.argument("inputs", metavar="INPUT...", nargs=-1, required=True), assessments)
queries = click.option("--queries", metavar="F", multiple=True, help="TAC query XML. Repeatable.")
schema = define_setting(
    "--schema", type=FILE, help="A TOML file that declares additional slots and system priors."
)
schema_and_limits = combine_options(
    schema,
    *(define_setting(f"--max-{name.replace('_', '-')}", type=click.IntRange(1), metavar="N", help=text)
      for name, text in _LIMIT_HELP.items()),
)  # fmt: skip
method = combine_options(
    define_setting(
        "--method",
        type=click.Choice(METHOD_NAMES),
        help=f"The scoring method. [default: the model's, or {DEFAULT_METHOD}]",
    ),
    define_setting("--lists", type=FILE, help="A TOML file that extends the word lists."),
)
model = combine_options(
    method,
    define_setting("--model", type=FILE, help="The initial model file."),
    define_setting("--frozen/--no-frozen", default=False, help="Disable online learning."),
    define_setting(
        "--min-score",
        type=click.FloatRange(0, 1),
        metavar="P",
        help="Minimum score of an accepted filler. [default: the threshold that maximizes expected F1]",
    ),
)
output_file = click.option(
    "-o", "--output", default="-", metavar="F", help="The file to write. [default: standard output]"
)
output = combine_options(
    click.option(
        "--format",
        type=click.Choice(OUTPUT_FORMATS),
        help="The output format. [default: by the extension of --output, or jsonl]",
    ),
    output_file,
    click.option("--run-id", default="consense", show_default=True, help="Run id for the tac format."),
)
# Not validated by click, whose error message would include a password that was passed as the path.
_SECRET_FILE = click.Path(readable=False, path_type=Path)
broker = combine_options(
    define_setting(
        "--bootstrap", default="localhost:9092", metavar="HOST:PORT", help="Brokers, comma-separated."
    ),
    define_setting(
        "--security-protocol",
        type=click.Choice(["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], case_sensitive=False),
        help="How to connect. [default: SASL_SSL with a SASL setting, else SSL with a TLS setting, else PLAINTEXT]",
    ),
    define_setting(
        "--sasl-mechanism",
        type=click.Choice(SASL_MECHANISMS, case_sensitive=False),
        help="How to log in. [default: OAUTHBEARER with a token file or URL, else SCRAM-SHA-512]",
    ),
    define_setting("--sasl-username", metavar="NAME", help="The SASL user name."),
    define_setting(
        "--sasl-password-file",
        type=_SECRET_FILE,
        metavar="FILE",
        help="Its password. Or set CONSENSE_SASL_PASSWORD.",
    ),
    define_setting(
        "--sasl-token-file",
        type=_SECRET_FILE,
        metavar="FILE",
        help="An OAuth token, read for each connection.",
    ),
    define_setting(
        "--sasl-token-url",
        metavar="URL",
        help="An OAuth token endpoint. The SASL user name and password are the client id and secret.",
    ),
    define_setting("--sasl-scope", metavar="SCOPE", help="The scope to request from --sasl-token-url."),
    define_setting("--sasl-extensions", metavar="NAME=VALUE,...", help="OAUTHBEARER extensions."),
    define_setting("--tls-ca", type=FILE, help="Trusted CA certificates, in PEM. [default: the system's]"),
    define_setting("--tls-cert", type=FILE, help="The client certificate, in PEM."),
    define_setting("--tls-key", type=FILE, help="The private key, if it is not in the --tls-cert file."),
    define_setting(
        "--tls-key-password-file",
        type=_SECRET_FILE,
        metavar="FILE",
        help="The key's password. Or set CONSENSE_TLS_KEY_PASSWORD.",
    ),
    define_setting(
        "--kafka",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_merge_kafka_options,
        help="An option of kafka-python. Repeatable.",
    ),
)


def define_topic_options[F: Callable[..., Any]](option: Callable[..., Any], *names: str) -> Callable[[F], F]:
    """Return a decorator that adds `--NAME-topic` for each of `names`, using the factory `option`."""
    suffixes = (name.replace("_", "-") for name in names)
    return combine_options(
        *(
            option(f"--{each}-topic", metavar="NAME", help=f"A topic to use instead of PREFIX.{each}.")
            for each in suffixes
        )
    )


deployment = combine_options(
    config,
    broker,
    define_setting(
        "--prefix", default="consense", help="The consumer group name and the default topic name prefix."
    ),
    define_topic_options(define_setting, *_TOPIC_NAMES),
)


def list_setting_paths(settings: Settings) -> list[str | Path]:
    """Return the `--config` path, and each path in `settings`, in the config file or in a variable.

    Paths that the current command does not read are included, because commands share their configuration.
    """
    sources = [
        settings,
        settings.get("kafka", {}),
        {name: os.environ.get(environment.get_variable_name(name)) for name in ("config", *_PATH_SETTINGS)},
    ]
    if context := click.get_current_context(silent=True):
        sources += [
            {"config": context.meta.get(_CONFIG_META_KEY)},
            dict(context.default_map or {}),
            context.meta.get(_KAFKA_META_KEY, {}),
        ]
    names = "config", "ssl_crlfile", *_PATH_SETTINGS
    return [path for source in sources for name in names if (path := source.get(name))]


def build_pipeline_config(settings: Settings) -> PipelineConfig:
    """Load the pipeline configuration from the `model` and `schema_and_limits` options in `settings`."""
    from consense.core.schema.limits import Limits
    from consense.stream.config import load_pipeline_config

    limits = Limits(**{name: value for name in _LIMIT_HELP if (value := settings[f"max_{name}"])})
    frozen = settings.get("frozen", False)
    return load_pipeline_config(
        settings.get("method"),
        settings.get("model"),
        settings["schema"],
        frozen,
        limits,
        settings.get("lists"),
        settings.get("min_score"),
    )


def load_queries(settings: Settings) -> dict[str, Query] | None:
    """Return the queries in all `--queries` files by id, or None if there are none."""
    from consense.stream.formats.tac_queries import read_queries

    return {
        query_id: query for path in settings["queries"] for query_id, query in read_queries(path).items()
    } or None


def build_connection(settings: Settings) -> Connection:
    """Build the Kafka connection parameters from the `broker` options in `settings`."""
    from consense.stream.kafka.client.options import parse_kafka_options
    from consense.stream.kafka.client.security import SecurityConfig
    from consense.stream.kafka.client.types import Connection

    security = SecurityConfig(
        settings["security_protocol"],
        settings["sasl_mechanism"],
        settings["sasl_username"],
        environment.read_secret("sasl_password", settings["sasl_password_file"]),
        settings["tls_ca"],
        settings["tls_cert"],
        settings["tls_key"],
        environment.read_secret("tls_key_password", settings["tls_key_password_file"]),
        token_file=settings["sasl_token_file"],
        token_url=settings["sasl_token_url"],
        scope=settings["sasl_scope"],
        extensions=settings["sasl_extensions"],
    )
    return Connection(settings["bootstrap"], security.build_options(parse_kafka_options(settings["kafka"])))


def build_deployment(settings: Settings) -> Deployment:
    """Build the deployment from the `deployment` options in `settings`."""
    from dataclasses import replace

    from consense.stream.kafka.deployment import Deployment
    from consense.stream.kafka.topics import Topics

    overrides = {name: topic for name in _TOPIC_NAMES if (topic := settings.get(f"{name}_topic"))}
    topics = replace(Topics.from_prefix(settings["prefix"]), **overrides)
    return Deployment(build_connection(settings), settings["prefix"], topics)
