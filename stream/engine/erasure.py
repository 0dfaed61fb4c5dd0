"""The suppression list: hashes of erased entities and fillers, and the messages that they match."""

import hashlib
from collections.abc import Iterable

import msgspec
import numpy as np

from consense.core.arrays import Bools
from consense.core.ingest.message_table import ASSESSMENT, Messages, factorize_column, list_values
from consense.core.schema.second_hops import get_message_key, is_second_hop, parse_parent
from consense.core.text.normalization import normalize_basic


class _NamingFields(msgspec.Struct):
    filler: str | None = None
    parent: object = None


_decode_naming_fields = msgspec.json.Decoder(_NamingFields).decode


def hash_entity(entity: str) -> bytes:
    """Return the list entry of `entity`. The hash function is part of the journal's format."""
    return hashlib.blake2b(entity.encode(), digest_size=16).digest()


def hash_filler(filler: str) -> bytes:
    """Return the list entry of `filler`, which ignores letter case and white space."""
    return hash_entity(normalize_basic(filler))


class SuppressionList(msgspec.Struct):
    """The results of `hash_entity` and `hash_filler` for what is erased. It is false if it is empty."""

    entities: set[bytes] = set()
    fillers: set[bytes] = set()

    def __bool__(self) -> bool:
        return bool(self.entities or self.fillers)

    @classmethod
    def from_names(cls, entities: Iterable[str], fillers: Iterable[str]) -> SuppressionList:
        """Return the list that matches `entities` and `fillers`."""
        return cls(set(map(hash_entity, entities)), set(map(hash_filler, fillers)))

    def update(self, other: SuppressionList, *, remove: bool) -> None:
        """Add the entries of `other`, or remove them."""
        self.entities = self.entities - other.entities if remove else self.entities | other.entities
        self.fillers = self.fillers - other.fillers if remove else self.fillers | other.fillers

    def mark_messages(self, messages: Messages) -> Bools:
        """Return a mask of the `messages` whose entity or filler is listed, or whose parent's is."""
        entities, entity = factorize_column(messages["entity"], sort=False)
        slots, slot = factorize_column(messages["slot"], sort=False)
        mask: Bools = np.array([hash_entity(name) in self.entities for name in entities], np.bool_)[entity]
        own_keys = [get_message_key(("", name)) if is_second_hop(("", name)) else None for name in slots]
        mask |= np.array([bool(key and hash_entity(key[0]) in self.entities) for key in own_keys], np.bool_)[
            slot
        ]
        if self.fillers:
            fillers, filler = factorize_column(messages["filler"], sort=False)
            mask |= np.array([hash_filler(text) in self.fillers for text in fillers], np.bool_)[filler]
            # The fillers of assessments and of parents are not columns.
            has_parent = np.array(list(map(bool, own_keys)), np.bool_)[slot]
            rows = np.flatnonzero(has_parent | (messages["flags"].to_numpy() & ASSESSMENT > 0))
            for row, fields in zip(rows, map(_decode_naming_fields, list_values(messages["raw"].take(rows)))):
                parent = parse_parent(fields.parent) if has_parent[row] else None
                texts = filter(None, (fields.filler, parent.filler if parent else None))
                mask[row] |= not self.fillers.isdisjoint(map(hash_filler, texts))
        return mask

    def remove_messages(self, messages: Messages) -> Messages:
        """Return `messages` without those that `mark_messages` matches."""
        return messages.filter(~self.mark_messages(messages)) if self else messages
