"""What a column name or a label in a cell says, going by the words in vocabulary.toml."""

import functools
import re
import tomllib
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metercast.readings.units import Unit, split_unit

_LONGEST_PHRASE = 3
# An OBIS code such as 1-0:1.8.2 is a quantity, how it is processed, and a tariff.
_OBIS = re.compile(r"(?:\b\d-\d+:|(?<![\d.]))([1-9])\.(?:8|9|29)\.(\d)(?:\*\d+)?(?![\d.])")
# Active energy by its sign: +A is import, and -A export.
_SIGNED = re.compile(r"(?<![^\s(])(?:[-+]A|A[-+])(?![^\s)\[(])")


@dataclass(frozen=True)
class Label:
    """A name taken apart: the vocabulary's lists it draws on, its unit, and the words left over."""

    text: str
    tags: frozenset[str]
    unit: Unit | None
    part: str  # the words that name a tariff or phase
    rest: str

    def has(self, *tags: str) -> bool:
        return not self.tags.isdisjoint(tags)

    def only(self, *tags: str) -> bool:
        """Whether it has one of the tags, and no word that the vocabulary lacks."""
        return self.has(*tags) and not self.rest


@functools.cache
def section(name: str) -> dict[str, Any]:
    return dict(_file()[name])


@functools.cache
def _file() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@functools.cache
def terms(name: str, key: str) -> frozenset[str]:
    return frozenset(" ".join(term.split()) for term in section(name)[key].split(","))


def plain(text: str) -> str:
    """Lower-case words with no accents or punctuation.

    >>> plain("Zählerstand_HT/startTime")
    'zahlerstand ht start time'
    """
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", bare))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold().replace("ø", "o").replace("æ", "ae")))


@functools.lru_cache(maxsize=4096)
def label(text: str) -> Label:
    """Take a name apart.

    >>> found = label("Garage: Bezug HT [kWh]")
    >>> sorted(found.tags), found.unit.name, found.part, found.rest
    (['import', 'part'], 'kWh', 'ht', 'garage')
    """
    spelled = _OBIS.sub(_obis_words, unicodedata.normalize("NFKC", text[:300]))
    unit, bare = split_unit(_SIGNED.sub(lambda code: " import " if "+" in code[0] else " export ", spelled))
    words = plain(re.sub(r"[$€£%]", " currency ", bare)).split()
    if f"={' '.join(words)}" in _index()[0]:
        words = [f"={' '.join(words)}"]
    tags: set[str] = set()
    part, rest = [], []
    while words:
        length, found = _longest_term(words)
        if not found:
            rest.append(words[0])
        if "part" in found:
            part += words[:length]
        tags |= found
        words = words[length:]
    return Label(text, frozenset(tags - {"filler"}), unit, " ".join(part), " ".join(rest))


def among(names: list[Label]) -> list[Label]:
    """Labels with each word that may mean either flow settled by the company it keeps."""
    flow = "export" if any(name.has("import") for name in names) else "import"
    return [replace(name, tags=name.tags | {flow}) if name.has("either") else name for name in names]


def _longest_term(words: list[str]) -> tuple[int, set[str]]:
    exact, wild = _index()
    for length in range(min(_LONGEST_PHRASE, len(words)), 0, -1):
        phrase = " ".join(words[:length])
        if found := exact.get(phrase) or exact.get(re.sub(r"(?<!\d)\d$", "#", phrase)):
            return length, found
    return 1, {tag for term, tag in wild if _fits(words[0], term)}


def _fits(word: str, term: str) -> bool:
    stem = term.strip("*")
    return stem in word and (term[0] == "*" or word.startswith(stem)) and (term[-1] == "*" or word.endswith(stem))


@functools.cache
def _index() -> tuple[dict[str, set[str]], list[tuple[str, str]]]:
    exact: dict[str, set[str]] = {}
    wild = []
    for tag in section("words"):
        for term in terms("words", tag):
            if "*" in term:
                wild.append((term, tag))
            else:
                exact.setdefault(term, set()).add(tag)
    return exact, wild


def _obis_words(code: re.Match[str]) -> str:
    quantity = {"1": "import", "2": "export"}.get(code[1], "reactive")
    return f" {quantity} {'total' if code[2] == '0' else f'tariff {code[2]}'} "
