"""BM25 retrieval of the corpus sentences that are relevant to a statement."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from bm25s import BM25

from consense.core.arrays import Floats
from consense.core.entailment.pairs import Page
from consense.core.errors import ConsenseError
from consense.core.text import english
from consense.core.text.analysis import AnalyzedText, analyze_text
from consense.core.text.lexicon import LanguageResources

TOP_K = 5
"""The number of pages to retrieve for a statement, and of sentences from each page."""
_SENTENCE_BOUNDARY = re.compile(
    r"""\n|(?<![。！？])[。！？]++(?![」』）])|(?<=[.!?])["”’')]?+[^\S\n]++(?=["“‘(]?[^\Wa-z])"""
)
_LOOKBEHIND_CHARS = 20


class Sentence(NamedTuple):
    page_id: str
    title: str
    text: str


def split_sentences(text: str) -> Iterator[str]:
    """Yield the sentences of `text`. A newline also ends one, because headings and list items have no period."""
    start = 0
    for match in _SENTENCE_BOUNDARY.finditer(text):
        index = match.start()
        if text[index] in "\n。！？" or english.has_sentence_end(
            text[max(0, index - _LOOKBEHIND_CHARS) : index]
        ):
            if sentence := " ".join(text[start : match.end()].split()):
                yield sentence
            start = match.end()
    if remainder := " ".join(text[start:].split()):
        yield remainder


def _build_index(documents: list[list[str]]) -> Any:
    index = BM25()
    index.index(documents, show_progress=False)
    return index


def _select_top_indices(scores: Floats) -> list[int]:
    """Return the indices of up to `TOP_K` highest positive `scores`. Ties are ordered by index."""
    positive = np.flatnonzero(scores > 0)
    indices: list[int] = positive[np.argsort(-scores[positive], kind="stable")[:TOP_K]].tolist()
    return indices


class Corpus:
    """BM25 indexes of the pages and the sentences of a corpus.

    Attributes:
        resources: The data for text analysis.
        analyze_cached: `analyze_text` with an LRU cache, for the corpus's sentences and titles.

    Raises:
        ConsenseError: No sentence in `pages` has a content word.
    """

    def __init__(self, pages: Iterable[Page], resources: LanguageResources) -> None:
        self.resources = resources
        self.analyze_cached = lru_cache(maxsize=5000)(partial(analyze_text, resources=resources))
        self._sentences: list[Sentence] = []
        self._page_offsets = [0]
        page_documents, sentence_documents = [], []
        for page in pages:
            texts = list(split_sentences(page.text))
            if documents := [analyze_text(text, resources).content_tokens for text in texts]:
                self._sentences += [Sentence(page.id, page.title, text) for text in texts]
                self._page_offsets.append(len(self._sentences))
                sentence_documents += documents
                body_tokens = [token for document in documents for token in document]
                page_documents.append(analyze_text(page.title, resources).content_tokens + body_tokens)
        if not any(sentence_documents):
            raise ConsenseError("the corpus has no text")
        self._page_index, self._sentence_index = (
            _build_index(page_documents),
            _build_index(sentence_documents),
        )

    def search(self, statement: AnalyzedText) -> list[list[Sentence]]:
        """Return the top sentences of each top page for `statement`, both in descending order of score."""
        if not (query := sorted(statement.words)):
            return []
        sentence_scores = self._sentence_index.get_scores(query)
        results = []
        for page in _select_top_indices(self._page_index.get_scores(query)):
            start, end = self._page_offsets[page : page + 2]
            if indices := _select_top_indices(sentence_scores[start:end]):
                results.append([self._sentences[start + index] for index in indices])
        return results
