"""The tokens of many texts as flat arrays. Each token is represented by its CRC-32 checksum and a one-byte tag."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from struct import Struct
from typing import NamedTuple
from zlib import crc32

import numpy as np

from consense.core.arrays import Bools, Ints, compute_group_offsets, expand_ranges, factorize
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
    """

    row: Ints
    checksum: Ints
    tag: Ints

    def has_type(self, type_codes: str) -> Bools:
        """Return a mask of the tokens whose tag is one of `type_codes`."""
        return np.isin(self.tag, list(type_codes.encode()))


def compute_checksum(text: str) -> int:
    return crc32(text.encode())


def pack_tokens(tokens: Iterable[tuple[int, int]]) -> bytes:
    """Pack each (checksum, tag) pair into one 64-bit integer."""
    return b"".join([_pack_int64(checksum << 8 | tag) for checksum, tag in tokens])


def unpack_tokens(packed: Sequence[bytes], indices: Ints) -> Tokens:
    """Unpack results of `pack_tokens`, such that row `i` has the tokens of `packed[indices[i]]`."""
    sizes = np.fromiter(map(len, packed), np.intp, len(packed)) // 8
    row, position = expand_ranges((np.cumsum(sizes) - sizes)[indices], sizes[indices])
    values = np.frombuffer(b"".join(packed), np.intp)[position]
    return Tokens(row, values >> 8, values & 255)


def analyze_chunk(chunk: str, resources: LanguageResources) -> AnalyzedText:
    """Analyze `chunk` in its detected language, or as English if `resources` does not support that language."""
    language = detect_language(chunk)
    return analyze_text(chunk, resources, language if language in resources.languages else "en")


def _pack_chunk(chunk: str, resources: LanguageResources) -> bytes:
    text = analyze_chunk(chunk, resources)
    return pack_tokens(zip(map(compute_checksum, text.tokens), text.type_codes.encode()))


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
