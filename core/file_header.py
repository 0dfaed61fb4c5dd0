"""Decoding of JSON model files that declare a `format` and a `version`."""

import msgspec

from consense.core.errors import ConsenseError


class FileHeader(msgspec.Struct):
    format: str
    version: int


def check_header(data: bytes, format: str, version: int) -> None:
    """Check that `data` is a complete JSON document with a supported header.

    Args:
        data: The file's content.
        format: The expected value of the `format` field.
        version: The highest supported value of the `version` field.

    Raises:
        ConsenseError: The file is truncated, has another format or has a newer version.
    """
    try:
        header = msgspec.json.decode(data, type=FileHeader)
    except (ValueError, RecursionError) as error:
        if format.encode() in data[:100]:
            raise ConsenseError(f"the model file is truncated or damaged ({error})") from None
        raise ConsenseError(f"not a {format} file") from None
    if header.format != format:
        raise ConsenseError(f"not a {format} file: its format is {header.format!r}")
    if header.version > version:
        raise ConsenseError(
            f"the model has format version {header.version}, and this release reads up to {version}: "
            "upgrade consense"
        )


def decode_file[T](data: bytes, format: str, version: int, struct_type: type[T]) -> T:
    """Run `check_header`, then decode `data` as `struct_type`.

    Raises:
        ConsenseError: The header is unsupported, or the content does not match `struct_type`.
    """
    check_header(data, format, version)
    try:
        return msgspec.json.decode(data, type=struct_type)
    except ValueError as error:
        raise ConsenseError(f"the model file is damaged ({error})") from None
