"""Second hops: messages whose `parent` field names the first-hop fact on which they depend.

They are stored under the parent's entity, so that both hops are in one partition and one batch. Their storage key's
slot is `SECOND_HOP_PREFIX`, then the JSON array of their own entity and slot. This is part of the journal's format.
"""

import msgspec

from consense.core.schema.messages import Key, Message, Parent

SECOND_HOP_PREFIX = "\U0010ffff"
"""The last code point, so that an entity's second hops sort after its own slots."""

_decode_key = msgspec.json.Decoder(Key).decode


def parse_parent(field: object) -> Parent | None:
    """Return the `parent` field as a `Parent`, or None if it is not an object with any of a parent's fields.

    Raises:
        msgspec.ValidationError: It has some of those fields, but is not a valid parent.
    """
    if not isinstance(field, dict) or field.keys().isdisjoint(Parent.__struct_fields__):
        return None
    names = {
        name: str(value).lower() if isinstance(value, int | float) else value for name, value in field.items()
    }
    try:
        return msgspec.convert(names, Parent)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"`parent`: {error}") from None


def get_storage_key(message: Message) -> Key:
    """Return the key under which `message` is routed, buffered and stored."""
    return build_storage_key(message.entity, message.slot, parse_parent(message.parent))


def build_storage_key(entity: str, slot: str, parent: Parent | None) -> Key:
    """Return the storage key of the messages or the verdict with these fields."""
    if parent:
        return parent.entity, SECOND_HOP_PREFIX + msgspec.json.encode((entity, slot)).decode()
    return entity, slot


def is_second_hop(storage_key: Key) -> bool:
    """Return whether the messages of `storage_key` have a parent."""
    return storage_key[1].startswith(SECOND_HOP_PREFIX)


def get_message_key(storage_key: Key) -> Key:
    """Return the entity and slot of the messages of `storage_key`."""
    return _decode_key(storage_key[1][1:]) if is_second_hop(storage_key) else storage_key


def get_verdict_identity(storage_key: Key) -> tuple[str, ...]:
    """Return the `Verdict.identity` of the verdict of `storage_key`."""
    return (*get_message_key(storage_key), storage_key[0]) if is_second_hop(storage_key) else storage_key
