"""The standard word lists and the user's additions to them."""

import subprocess
import sys

import pytest

from consense.core.errors import ConsenseError
from consense.core.text.lexicon import (
    WORD_LIST_NAMES,
    LanguageResources,
    Lexicon,
    fold_text,
    parse_word_lists,
)
from consense.stream import package_files, word_lists
from consense.stream.word_lists import INSTALLED_RESOURCES

SAMPLES = {
    "city": ["Cairo", "São Paulo", "St. Louis"],
    "state": ["Maine", "NY"],
    "country": ["Pakistan", "U.S.", "United States of America", "Britain"],
    "demonym": ["Canadian", "Pakistani", "Welsh", "Saudi", "Korean"],
    "given_name": ["Martin", "Giuseppe"],
    "surname": ["Smith", "Müller"],
    "job_title": ["Accountant", "engineer", "spokeswoman"],
    "org_suffix": ["Inc.", "GmbH", "Institute"],
    "stop_word": ["a", "the"],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_standard_lists_contain_the_samples(name):
    assert set(map(fold_text, SAMPLES[name])) <= Lexicon(INSTALLED_RESOURCES)[name]
    assert Lexicon(INSTALLED_RESOURCES)[name].isdisjoint({"", "zzyzzq"})


def test_country_list_has_no_codes_that_are_words():
    assert Lexicon(INSTALLED_RESOURCES)["country"].isdisjoint({"and", "can", "ben", "are", "per", "in", "it"})


def test_fold_text():
    assert fold_text(" São  Paulo, S.A.") == "sao paulo sa"
    assert fold_text("Moody’s") == fold_text("MOODY'S") == "moodys"


def test_extra_entries_do_not_affect_other_lexicons():
    lexicon = parse_word_lists(
        'surname = []\nstate = ["Zzyzzq"]\ncity = ["Zzyzzq", "Ankh-Morpork", "Zzyzzq"]', INSTALLED_RESOURCES
    )
    assert list(lexicon.extra.items()) == [("city", ["Ankh-Morpork", "Zzyzzq"]), ("state", ["Zzyzzq"])]
    assert {"ankh morpork", "cairo"} <= lexicon["city"]
    assert "ankh morpork" not in Lexicon(INSTALLED_RESOURCES)["city"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("city = [", "not valid TOML"),
        ('town = ["Ur"]', "no word list 'town'. The lists are city, state"),
        ('city = "Ur"', "'city' must be an array of strings"),
        ("city = [1]", "'city' must be an array of strings"),
    ],
)
def test_invalid_lists_are_rejected(toml, message):
    with pytest.raises(ConsenseError, match=message):
        parse_word_lists(toml, INSTALLED_RESOURCES)


def test_error_names_the_missing_package(monkeypatch):
    monkeypatch.setattr(package_files, "find_spec", lambda name: None)
    with pytest.raises(ConsenseError, match="package mimesis"):
        package_files.find_package_file("mimesis", "datasets")


def test_loading_does_not_import_slow_packages():
    script = f"""
import sys
from consense.core.text.lexicon import Lexicon
from consense.stream.word_lists import INSTALLED_RESOURCES
assert all(Lexicon(INSTALLED_RESOURCES)[name] for name in {list(SAMPLES)})
assert not {{"sklearn", "pandas", "mimesis"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_lists_are_loaded_at_first_lookup():
    loaded_names = []

    def load_word_list(name):
        loaded_names.append(name)
        return frozenset({"cairo"})

    lexicon = Lexicon(LanguageResources(load_word_list), {"city": ["Ur"], "state": ["Maine"]})
    assert loaded_names == []
    assert lexicon["city"] == lexicon["city"] == {"cairo", "ur"}
    assert loaded_names == ["city"]


def test_every_list_name_has_a_reader():
    assert tuple(word_lists._READERS) == tuple(SAMPLES) == WORD_LIST_NAMES
