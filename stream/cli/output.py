"""Command output: output options, overwrite checks and terminal escaping."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from consense.core.schema.messages import Verdict
from consense.stream.cli.options import Settings, list_setting_paths, load_queries
from consense.stream.defaults import OUTPUT_FORMATS
from consense.stream.formats.atomic_write import check_not_input
from consense.stream.formats.outputs import write_verdicts


def check_output_path(settings: Settings) -> None:
    """Raise ConsenseError if `settings["output"]` is an input file, the config file or a setting's file."""
    if settings["output"] == "-":
        return
    input_paths = [path for name in ("inputs", "assessments", "queries") for path in settings.get(name, ())]
    # Nonexistent paths are skipped: the error would print a password that was passed as a path.
    input_paths += filter(os.path.isfile, list_setting_paths(settings))
    check_not_input(Path(settings["output"]), input_paths)


def write_output(verdicts: Iterable[Verdict], output: BinaryIO, settings: Settings) -> None:
    """Write `verdicts` to `output` with the `format`, `run_id` and `queries` in `settings`."""
    queries = load_queries(settings)
    extension = Path(settings["output"]).suffix.lower().removeprefix(".")
    format = settings["format"] or (extension if extension in OUTPUT_FORMATS else OUTPUT_FORMATS[0])
    write_verdicts(verdicts, output, format, run_id=settings["run_id"], queries=queries)


def escape_unprintable(text: str) -> str:
    """Escape non-printable characters, so that `text` cannot inject terminal control sequences or lines."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
