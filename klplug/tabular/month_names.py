"""Translation of the month names in dates to English abbreviations, with the locale data of Babel."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

from klplug.errors import DataError

type _Vocabulary = dict[str, int]
"""The month number of each word of a language, or 0 for a word that adds nothing to a date, such as a weekday."""

_ENGLISH_MONTHS = "january february march april may june july august september october november december"
_ENGLISH_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
MONTH_ABBREVIATIONS = tuple(name[:3] for name in _ENGLISH_MONTHS.split())
# Loading every locale takes seconds, and makes more tickers look like months.
_LOCALES = (
    "ar bg ca cs da de de_AT el es es_PE et fi fr he hr hu id is it lt lv ms "
    "nb nl pl pt ro ru sk sl sr sr_Latn sv tr uk"
)
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th", "er", "o")
_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_NAMED_DATE_PATTERN = re.compile(
    r"(?=.*[^\W\d_]{3})"  # a word
    r"(?=\D*\d++\D*(?:\d++\D*)?$)"  # one or two numbers
    r"(?=(?:.*\W|.*\d\D+)?(?:1[89]|20)?\d\d(?!\d))"  # a year, which is not the suffix of a ticker
    r"(?:[^\W_]|[-/. '’\u00a0\u202f]|, )+"
)


def has_month_name(text: str) -> bool:
    """Return whether one word of `text` is a month, and the others are parts of a date, in some language."""
    words = _split_words(text)
    return any(
        all(word in vocabulary for word in words) and any(vocabulary[word] for word in words)
        for vocabulary in _load_vocabularies()
    )


def translate_month_names(texts: Sequence[str]) -> list[str]:
    """Rewrite dates as numbers and English month abbreviations, from the language that covers the most of `texts`.

    A text with an unknown word is returned unchanged. Raise `DataError` if tied languages disagree.
    """
    folded_texts = [_fold_text(text) for text in texts]
    word_sets = [frozenset(_WORD_PATTERN.findall(text)) for text in folded_texts]
    # A footer or a comment does not load the other languages unless it has the form of a date.
    date_word_sets: set[frozenset[str]] = set()
    for words, text in zip(word_sets, texts, strict=True):
        if words not in date_word_sets and may_have_month_name(text):
            date_word_sets.add(words)
    vocabularies = [_build_english_vocabulary()]
    if not all(words <= vocabularies[0].keys() for words in date_word_sets):
        vocabularies += _load_vocabularies()
    scores = [sum(words <= vocabulary.keys() for words in date_word_sets) for vocabulary in vocabularies]
    best, *alternatives = (entry for entry, score in zip(vocabularies, scores, strict=True) if score == max(scores))
    for word in sorted(frozenset().union(*date_word_sets) & best.keys()):
        if any(0 != best[word] != (alternative.get(word) or best[word]) for alternative in alternatives):
            raise DataError(f"the month {word!r} is ambiguous between languages; write the dates as YYYY-MM-DD")
    return [
        _translate_date(text, best) if words <= best.keys() else text
        for text, words in zip(folded_texts, word_sets, strict=True)
    ]


def may_have_month_name(text: str) -> bool:
    """Return whether `text` consists of words, a year and at most one other number, as "déc.-22" does."""
    return bool(_NAMED_DATE_PATTERN.fullmatch(text))


def _translate_date(text: str, vocabulary: _Vocabulary) -> str:
    tokens = re.findall(r"\d+|[^\W\d_]+|[^-/.,'’\s]", text)
    # The Spanish "mar" is both Tuesday and March, so only the last month counts, and none in a numeric date.
    month_indices = [index for index, token in enumerate(tokens) if vocabulary.get(token)]
    if month_indices and sum(map(str.isdigit, tokens)) < 3:
        month = MONTH_ABBREVIATIONS[vocabulary[tokens[month_indices[-1]]] - 1]
        tokens[month_indices[-1]] = month.upper()  # not a key of the vocabulary
    return " ".join(token for token in tokens if token not in vocabulary).lower()


def _fold_text(text: str) -> str:
    """Remove case and accents, which exports often drop."""
    if text.isascii():
        return text.lower()
    characters = unicodedata.normalize("NFKD", text.casefold().replace("ı", "i"))
    return "".join(character for character in characters if not unicodedata.combining(character))


def _split_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(_fold_text(text))


def _build_vocabulary(months: Iterable[tuple[int, str]], other_words: Iterable[str]) -> _Vocabulary:
    """Accept the given names, and every prefix of at least three letters that identifies one month."""
    names = {max(words, key=len): number for number, name in months if (words := _split_words(name))}
    numbers_by_prefix: dict[str, set[int]] = {}
    for name, number in names.items():
        for length in range(3, len(name)):
            numbers_by_prefix.setdefault(name[:length], set()).add(number)
    prefixes = {prefix: min(numbers) for prefix, numbers in numbers_by_prefix.items() if len(numbers) == 1}
    return dict.fromkeys((*_split_words(" ".join(other_words)), *_ORDINAL_SUFFIXES), 0) | prefixes | names


@cache
def _build_english_vocabulary() -> _Vocabulary:
    weekdays = [name[:length] for name in _ENGLISH_WEEKDAYS.split() for length in range(3, 10)]
    return _build_vocabulary(enumerate(_ENGLISH_MONTHS.split(), 1), (*weekdays, "gmt", "utc"))


@cache
def _load_vocabularies() -> tuple[_Vocabulary, ...]:
    from babel import Locale

    vocabularies = []
    for identifier in _LOCALES.split():
        locale = Locale.parse(identifier)
        forms = [(context, width) for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
        months = [item for context, width in forms for item in locale.months[context][width].items()]
        if locale.language == "de":
            months.append((3, "Mrz"))  # the abbreviation in Windows, which is neither in CLDR nor a prefix
        weekdays = [name for context, width in forms for name in locale.days[context][width].values()]
        literals = re.findall(r"'(.*?)'", locale.date_formats["long"].pattern)  # such as the Spanish "de"
        vocabularies.append(_build_vocabulary(months, (*weekdays, *literals)))
    return tuple(vocabularies)
