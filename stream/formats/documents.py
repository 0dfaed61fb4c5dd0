"""Reads an XML or JSON file as flat records. The format is detected from the first character."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

import msgspec
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from consense.core.errors import ConsenseError
from consense.stream.formats.json import is_multiline_json, read_json_lines, read_multiline_json
from consense.stream.formats.lines import NOT_UTF8_MESSAGE, get_display_name, read_buffers, split_lines

_ENCODING_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")
# Files that declare Shift_JIS are usually in cp932, the Windows superset of it.
_CODEC_ALIASES = dict.fromkeys(("shift_jis", "shift-jis", "sjis", "x-sjis", "windows-31j"), "cp932")


class Record(NamedTuple):
    """One XML element or JSON object.

    Attributes:
        location: The file name and the line or element number, for error messages.
        fields: The values, keyed by lower-case name.
        error: The reason that the record could not be parsed, or "".
    """

    location: str
    fields: dict[str, Any]
    error: str = ""


def read_records(path: str, tag: str) -> Iterator[Record]:
    """Return a record for each JSON object in the file at `path`, or for each XML element named `tag`.

    The fields of an XML element are its attributes and the text of its children.

    Raises:
        ConsenseError: The file cannot be read or decoded, is neither XML nor JSON, or is malformed XML.
    """
    file_name = get_display_name(path)
    text = _decode_text(file_name, b"".join(read_buffers(path)))
    prefix = text.lstrip()[:60]
    if prefix.startswith("<"):
        return _parse_xml(file_name, text, tag)
    if prefix.startswith(("{", "[")):
        return _parse_json(file_name, text)
    cause = f"found {prefix!r}" if prefix else "it is empty"
    raise ConsenseError(f"{file_name}: expected XML or JSON Lines, but {cause}")


def _decode_text(file_name: str, data: bytes) -> str:
    declaration = _ENCODING_DECLARATION.match(data)
    encoding = declaration[1].decode() if declaration else "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        return data.decode(_CODEC_ALIASES.get(encoding.lower(), encoding))
    except LookupError:
        raise ConsenseError(f"{file_name}: it declares an unknown encoding, {encoding}") from None
    except UnicodeError as error:
        line_number = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = f"the text is not in its declared encoding, {encoding}" if declaration else NOT_UTF8_MESSAGE
        raise ConsenseError(f"{file_name}:{line_number}: {cause}") from None


def _normalize_xml_name(name: str) -> str:
    """Return `name` in lower case and without its namespace."""
    return name.rpartition("}")[2].lower()


def _parse_xml(file_name: str, text: str, tag: str) -> Iterator[Record]:
    body = text.lstrip()  # XML forbids whitespace before the declaration, but edited files often have it.
    try:
        stack: list[Element] = [fromstring(body)]
    except DefusedXmlException:
        raise ConsenseError(
            f"{file_name}: XML that declares entities is rejected, because entity expansion is unbounded"
        ) from None
    except ParseError as error:
        line_number = error.position[0] + text.count("\n", 0, len(text) - len(body))
        cause = str(error).partition(": line")[0]
        raise ConsenseError(f"{file_name}:{line_number}: not well-formed XML: {cause}") from None
    record_count = 0
    while stack:
        element = stack.pop()
        if _normalize_xml_name(element.tag) != tag:
            stack += reversed(element)
            continue
        record_count += 1
        attributes = {_normalize_xml_name(name): value for name, value in element.items()}
        children = {_normalize_xml_name(child.tag): "".join(child.itertext()) for child in element}
        yield Record(f"{file_name}: {tag} {record_count}", attributes | children)


def _parse_json(file_name: str, text: str) -> Iterator[Record]:
    blocks = list(split_lines([text.encode()]))
    first_lines = list(islice((line for block in blocks for line in block.lines if line.strip()), 2))
    read_chunks = read_multiline_json if first_lines and is_multiline_json(first_lines) else read_json_lines
    for chunk in read_chunks(file_name, blocks):
        for line_number, message in chunk.errors:
            yield Record(f"{file_name}:{line_number}", {}, message)
        for line_number, raw in zip(chunk.line_numbers, chunk.records):
            location = f"{file_name}:{line_number}"
            try:
                decoded = msgspec.json.decode(raw, type=dict[str, Any] | list[dict[str, Any]])
            except (ValueError, RecursionError) as error:
                yield Record(location, {}, f"not a JSON object: {error}")
                continue
            for fields in decoded if isinstance(decoded, list) else [decoded]:
                yield Record(location, {name.strip().lower(): value for name, value in fields.items()})
