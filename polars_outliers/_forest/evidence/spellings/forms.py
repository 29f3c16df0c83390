"""Faults that need no edit distance: placeholders, variants, encodings, zeros and formats."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress

import polars as pl

from polars_outliers._forest.columns.placeholders import MAYBE_ANSWER, TEXT_CODE
from polars_outliers._forest.learners.slips import ENCODING, LEADING_ZEROS, PLACEHOLDER, VARIANT

Reading = tuple[int, str | None, float]  # a slip, the true value or else the text, and the odds

MAX_LEVELS, LONGEST = 10_000, 256  # of a column's stored levels, and of a text that is read
ESTABLISHED = 3  # cells, from which a level may be what another was meant to be
DOMINANT = 20  # how many times as common a level is than any misspelling of it

_PLAIN, _LIKELY, _POSSIBLE = 1000, 3, 0.5  # odds
_MAX_PLACEHOLDERS = 0.25  # of a column; a commoner one is an answer, such as "not applicable"
_RARE = 0.01  # of a column
_SHORT = 3  # characters, in which case often has a meaning: mW and MW, Aa and AA
_USUAL_WIDTH = 0.7  # the share of codes of one width, from which a shorter one has lost zeros
_ODD_FORMATS = 0.05  # the share of levels that a fault gives another format
_INVISIBLE = re.compile(r"[\u00ad\u200b\ufeff]")
_MISREAD = re.compile("[ÃÂ]|â€")  # how UTF-8's accented letters and quotes then begin
_CAMEL = re.compile(r"\w*[a-z]\d*[A-Z]\w*")
_LETTERS, _DIGITS, _SIGNS = map(re.compile, [r"[^\W\d_]+", r"\d+", r"\W+"])


def counts_of(texts: pl.Series, most: int | None = MAX_LEVELS) -> dict[str, int]:
    """Count the texts that are short enough to be labels, commonest first."""
    counts = texts.filter(texts.str.len_chars() <= LONGEST).value_counts(name="n")
    return dict(counts.sort("n", texts.name, descending=[True, False]).slice(0, most).iter_rows())


def folded(text: str) -> str:
    """Return what is left of a label without its case and spacing."""
    text = text if text.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.lower().split())


def _shape(text: str) -> str:
    return _DIGITS.sub("9", _LETTERS.sub("a", text.strip()))


class Forms:
    """How a column writes its levels. `counts` has them commonest first."""

    def __init__(self, counts: dict[str, int]) -> None:
        self.counts, self.n_cells = counts, sum(counts.values())
        self.places = {level: place for place, level in enumerate(counts)}
        self.usual = {folded(level): level for level in reversed(counts)}
        self.labels = [level.strip() for level in counts if not TEXT_CODE.fullmatch(level.strip())]
        self.short = [label for label in self.labels if len(label) <= _SHORT + 1]
        whole = [level for level in counts if not level.isascii() and "\ufffd" not in level]
        lossy = Counter(keys := [level.encode("ascii", "replace").decode() for level in whole])
        self.accented = {k: level for k, level in zip(keys, whole, strict=True) if lossy[k] == 1}
        self.shapes, widths = Counter[str](), Counter[int]()
        for level, count in counts.items():
            self.shapes[_shape(level)] += count
            widths[len(level) * level.isdecimal()] += count
        self.width = next((w for w in widths if widths[w] > _USUAL_WIDTH * self.n_cells), 0)
        self.starts = {s[:2] for s in counts if len(s) == self.width and s[:1] == "0"}
        self.has_digits = "9" in max(self.shapes, key=self.shapes.__getitem__, default="")
        self.n_odd_shapes = sum(n <= _RARE * self.n_cells for n in self.shapes.values())
        common = {s for s in self.short if DOMINANT * counts.get(s, 0) >= self.n_cells}
        self.case_matters = len({*map(folded, common)}) < len(common)

    def read(self, text: str, count: int) -> Reading | None:
        """Explain a text that `count` cells hold. Odds of 0 say that it is no typo either."""
        if TEXT_CODE.fullmatch(bare := text.strip()):
            is_code = count <= max(_MAX_PLACEHOLDERS * self.n_cells, 2) and not self._fits(bare)
            return PLACEHOLDER, None, _PLAIN * is_code
        if found := self._decoded(text, count) or self._padded(text) or self._variant(text, count):
            return found
        if MAYBE_ANSWER.fullmatch(bare):
            return PLACEHOLDER, None, _POSSIBLE * (count < min(ESTABLISHED, _RARE * self.n_cells))
        return None

    def _fits(self, code: str) -> bool:
        """Tell whether a code looks like the labels: NA among countries' codes, or - beside +."""
        if code.isalpha():
            alike = (s.isalpha() and s.isupper() == code.isupper() for s in self.short)
            return len(code) <= _SHORT and 2 * sum(alike) >= len(self.labels)
        return bool(_SIGNS.fullmatch(code)) and any(map(_SIGNS.fullmatch, self.short))

    def _decoded(self, text: str, count: int) -> Reading | None:
        """Undo UTF-8 that was read as a Western code page, or letters lost to question marks."""
        if text.isascii() and "?" not in text:
            return None
        value = text
        for codec in ("cp1252", "latin-1") * 2:  # it may happen twice
            with suppress(UnicodeError):
                value = value.encode(codec).decode()
        if value != text:
            is_plain = value in self.counts or _MISREAD.search(text)
            return ENCODING, value, _PLAIN if is_plain else _LIKELY
        if (whole := self.accented.get(text.replace("\ufffd", "?"))) and _LETTERS.search(text):
            return ENCODING, whole, _PLAIN
        return (ENCODING, text, _LIKELY) if "\ufffd" in text and count < ESTABLISHED else None

    def _padded(self, text: str) -> Reading | None:
        if not (text.isdecimal() and len(text) < self.width and self.starts):
            return None
        value = text.zfill(self.width)
        return LEADING_ZEROS, value, _PLAIN if value[:2] in self.starts else _LIKELY

    def _variant(self, text: str, count: int) -> Reading | None:
        usual = self.usual.get(folded(text), text)
        if usual == text or self.counts[usual] < 2 * count:
            return None
        if text.split() == usual.split():  # no row speaks against that, but padding is never added
            return VARIANT, usual, _PLAIN**2 * (text != usual.strip())
        bare, is_rare = text.strip(), self.counts[usual] >= DOMINANT * count
        may_mean = len(bare) <= _SHORT and (self.case_matters or not is_rare)
        is_cased = _CAMEL.fullmatch(usual) and (len(bare) <= _SHORT or _CAMEL.fullmatch(bare))
        return VARIANT, usual, 0 if may_mean or is_cased else _PLAIN

    def format_odds(self, text: str, count: int) -> float:
        """Return the odds that a text is wrong, by its pattern of letters, digits and signs.

        Names have any pattern, so digits must be part of it. Other odd ones make it less telling.
        """
        is_rare = max(self.shapes[shape := _shape(text)], count) <= _RARE * self.n_cells
        if not (is_rare and (self.has_digits or "9" in shape)):
            return 0
        n_odd = max(self.n_odd_shapes + (shape not in self.shapes), 1)
        return min((_POSSIBLE + _ODD_FORMATS * len(self.counts)) / n_odd**2, _LIKELY)
