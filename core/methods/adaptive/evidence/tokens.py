"""The tokens of many texts as flat arrays. Each token is represented by its CRC-32 checksum, a tag and a role."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from struct import Struct
from typing import NamedTuple
from zlib import crc32

import numpy as np

from consense.core.arrays import Bools, Ints, compute_group_offsets, expand_ranges, factorize
from consense.core.methods.adaptive.evidence.roles import classify_role
from consense.core.text import english
from consense.core.text.analysis import AnalyzedText, analyze_text, detect_language
from consense.core.text.lexicon import LanguageResources

_MAX_CACHED_CHUNK_CHARS = 40
_pack_int64 = Struct("=q").pack


class Tokens(NamedTuple):
    """Parallel arrays of shape (tokens,), sorted by `row`.

    Attributes:
        row: The index of the token's text.
        checksum: The result of `compute_checksum` on the normalized token.
        tag: In a passage, the token's `token_types` code. In a statement part, the flags of `statement`.
        role: In a passage, the token's `roles` code.
    """

    row: Ints
    checksum: Ints
    tag: Ints
    role: Ints

    def has_type(self, type_code: str) -> Bools:
        """Return a mask of the tokens whose tag is `type_code`."""
        return self.tag == ord(type_code)


def compute_checksum(text: str) -> int:
    return crc32(text.encode())


def pack_tokens(tokens: Iterable[tuple[int, int, int]]) -> bytes:
    """Pack each (checksum, tag, role) triple into one 64-bit integer."""
    return b"".join([_pack_int64(checksum << 16 | tag << 8 | role) for checksum, tag, role in tokens])


def unpack_tokens(packed: Sequence[bytes], indices: Ints) -> Tokens:
    """Unpack results of `pack_tokens`, such that row `i` has the tokens of `packed[indices[i]]`."""
    sizes = np.fromiter(map(len, packed), np.intp, len(packed)) // 8
    row, position = expand_ranges((np.cumsum(sizes) - sizes)[indices], sizes[indices])
    values = np.frombuffer(b"".join(packed), np.intp)[position]
    return Tokens(row, values >> 16, values >> 8 & 255, values & 255)


def analyze_chunk(chunk: str, resources: LanguageResources) -> AnalyzedText:
    """Analyze `chunk` in its detected language, or as English if `resources` does not support that language."""
    language = detect_language(chunk)
    return analyze_text(chunk, resources, language if language in resources.languages else "en")


@lru_cache(maxsize=100_000)
def _pack_english_token(raw_token: str, resources: LanguageResources) -> bytes:
    checksum, type_code = (
        compute_checksum(english.normalize_token(raw_token)),
        english.classify_token(raw_token),
    )
    return pack_tokens([(checksum, ord(type_code), ord(classify_role(raw_token, type_code, resources)))])


def _pack_chunk(chunk: str, resources: LanguageResources) -> bytes:
    if detect_language(chunk) == "ja" and "ja" in resources.languages:
        text = analyze_text(chunk, resources, "ja")
        type_codes = text.type_codes.encode()
        return pack_tokens(zip(map(compute_checksum, text.tokens), type_codes, type_codes))
    return b"".join([_pack_english_token(token, resources) for token in english.split_tokens(chunk)])


_pack_chunk_cached = lru_cache(maxsize=100_000)(_pack_chunk)


def tokenize_passages(passages: Sequence[str], resources: LanguageResources) -> tuple[Tokens, Ints]:
    """Tokenize `passages`. No token contains whitespace, so each distinct whitespace-free chunk is analyzed once.

    Returns:
        The tokens, tagged with their type codes, and each passage's offset in them, shape (passages + 1,).
    """
    passage_chunks = list(map(str.split, passages))
    chunks, chunk_index = factorize(list(chain.from_iterable(passage_chunks)))
    packed = [
        (_pack_chunk if len(chunk) > _MAX_CACHED_CHUNK_CHARS else _pack_chunk_cached)(chunk, resources)
        for chunk in chunks
    ]
    tokens = unpack_tokens(packed, chunk_index)
    row = np.repeat(np.arange(len(passages)), list(map(len, passage_chunks)))[tokens.row]
    return tokens._replace(row=row), compute_group_offsets(row, len(passages))
