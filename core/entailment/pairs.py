"""The input records of the entailment systems."""

from typing import NamedTuple

from consense.core.text.analysis import AnalyzedText, analyze_text, detect_language
from consense.core.text.lexicon import LanguageResources


class Pair(NamedTuple):
    """A premise and a hypothesis.

    Attributes:
        t1: The premise. It is empty for a statement that is verified against a corpus.
        t2: The hypothesis.
        label: Whether `t1` entails `t2`, or None if the pair is unlabeled.
    """

    id: str
    t1: str
    t2: str
    label: bool | None = None

    def detect_language(self) -> str:
        return detect_language(f"{self.t1} {self.t2}")

    def analyze_texts(self, resources: LanguageResources) -> tuple[AnalyzedText, AnalyzedText]:
        """Analyze `t1` and `t2` in the same language."""
        language = self.detect_language()
        return analyze_text(self.t1, resources, language), analyze_text(self.t2, resources, language)


class Page(NamedTuple):
    """A document in a corpus."""

    id: str
    title: str
    text: str
