"""Links the second hops of TAC KBP Cold Start files to their parent rows.

A second-hop query id is its parent's id, `_`, and the last 12 hexadecimal digits of the MD5 of
`QUERY:FILLER:FILLER_PROVENANCE` of the parent row.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator

import msgspec

from consense.core.schema.messages import Parent
from consense.stream.formats.chunks import RecordChunk

_HASH_PREFIXES = bytes(16), b""
"""The 2015 submissions hash the text as a version 3 UUID in the nil namespace. A plain MD5 is accepted too."""
HASH_INDEX_FIELD = "tac_hash"
"""The field of `meta` that records which of the two a second hop's id used, unless it is the first."""
_SECOND_HOP_ID = re.compile(r".+_[0-9a-f]{12}")
_SECOND_HOP_RECORD = re.compile(rb'\{"entity":"([^"\\]+_[0-9a-f]{12})"')


def list_second_hop_ids(query_id: str, filler: str, filler_provenance: str) -> tuple[str, ...]:
    """Return the query id of the second hops of the row with these columns, for each of `_HASH_PREFIXES`."""
    text = ":".join(each.strip() for each in (query_id, filler, filler_provenance)).encode(
        errors="surrogateescape"
    )
    digests = (hashlib.md5(prefix + text, usedforsecurity=False).hexdigest() for prefix in _HASH_PREFIXES)
    return tuple(f"{query_id.strip()}_{digest[-12:]}" for digest in digests)


class ParentLinker:
    """Adds `parent` to second-hop records. Their parent rows may come later, or in another file."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[Parent, int]] = {}
        self._deferred: list[RecordChunk] = []

    def add_row(self, query_id: str, slot: str, filler: str, filler_provenance: str) -> None:
        """Register a Cold Start row as a possible parent."""
        if filler.strip() and not _SECOND_HOP_ID.fullmatch(query_id):
            parent = Parent(query_id, slot, filler.strip())
            for hash_index, child_id in enumerate(list_second_hop_ids(query_id, filler, filler_provenance)):
                self._parents[child_id] = parent, hash_index

    def defer_second_hops(self, chunks: Iterable[RecordChunk]) -> Iterator[RecordChunk]:
        """Yield the `chunks` of a TAC file without their second hops, which `link_deferred` yields."""
        for chunk in chunks:
            deferred, kept = (
                RecordChunk(chunk.source, [], [], []),
                RecordChunk(chunk.source, [], [], chunk.errors),
            )
            for line_number, record in zip(chunk.line_numbers, chunk.records):
                target = deferred if _SECOND_HOP_RECORD.match(record) else kept
                assert isinstance(target.line_numbers, list)
                target.line_numbers.append(line_number)
                target.records.append(record)
            if deferred.records:
                self._deferred.append(deferred)
            yield kept

    def link_deferred(self) -> Iterator[RecordChunk]:
        """Yield the second hops. One whose parent row is in no file stays an independent query."""
        for chunk in self._deferred:
            messages = list(map(msgspec.json.decode, chunk.records))
            for message in (each for each in messages if each["entity"] in self._parents):
                message["parent"], hash_index = self._parents[message["entity"]]
                if hash_index and "meta" in message:
                    message["meta"][HASH_INDEX_FIELD] = hash_index
            yield chunk._replace(records=list(map(msgspec.json.encode, messages)))
