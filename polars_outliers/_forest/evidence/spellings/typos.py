"""Which common levels a rare text lies near, and how often true levels lie as near by chance.

Only neighbours in alphabetical order, read forwards and backwards, are compared. So the work grows
with the number of texts, and not with its square.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl
from rapidfuzz import distance, process

from polars_outliers._arrays import Array, Indices, Mask, slices
from polars_outliers._forest.evidence.spellings import forms
from polars_outliers._forest.evidence.spellings.forms import DOMINANT, ESTABLISHED, folded

# A text's place, a target, their edits, the chance of that, and whether it may be a true word.
Pair = tuple[int, str, int, float, bool]

_WINDOW = 24  # levels, in each of the two orders
_MAX_EDITS, _MAX_EDITED = 25, 0.6  # in characters, and as a share of them
_MAX_IF_MANY = 0.35  # where levels are too many to keep, some lie further by chance
_CHUNK_TEXTS = 2**12
# The chance that a true level lies within a share x of another's letters is about 12 x^3.5.
_SCALE, _POWER = 12, 3.5
_WORDLIKE, _TRANSPOSED = 3, 0.3  # factors on it: true words seldom differ in the order of letters
_KNOWN_WORD = 1000  # and one for a word that other levels use, as Snow is for Rain
_PRIOR_LEVELS = 20  # the weight of that chance, beside the column's own levels
_USUAL = 0.1  # a chance from which any edit may leave a true word, as in short ones
_LONG = 8  # letters, from which true words seldom differ in just one before the last
_VOWELS = "aeiouyàáâãäåèéêëìíîïòóôõöøùúûü"
_CODE = re.compile(r"\S*\d\S*")  # a login or a part number, which any edit may turn into another
_WORD = re.compile(r"\d+|[^\W\d_]+|\S")


class Lexicon:
    """A column's levels without case and spacing. The established ones are the `targets`."""

    def __init__(self, counts: dict[str, int]) -> None:
        self.counts: Counter[str] = Counter()
        for level, count in counts.items():
            self.counts[folded(level)] += count
        self.uses: defaultdict[str, float] = defaultdict(float)  # of words, by levels and by cells
        for key, count in self.counts.items():
            for word in set(_WORD.findall(key)):
                self.uses[word] += count**0.5
        self._max_edited = _MAX_EDITED if len(counts) < forms.MAX_LEVELS else _MAX_IF_MANY
        self.targets = np.array([k for k, n in self.counts.items() if n >= ESTABLISHED], object)
        self.sizes = np.array([self.counts[key] for key in self.targets], np.int64)
        chances, is_typo = np.full(len(self.sizes), np.inf), np.zeros(len(self.sizes), bool)
        for at, target, _, chance, is_wordlike in self._near(self.targets, self.sizes // DOMINANT):
            chances[at] = min(chances[at], chance)
            is_typo[at] |= self.counts[target] >= DOMINANT * self.sizes[at] and not is_wordlike
        self.targets, self.sizes = self.targets[~is_typo], self.sizes[~is_typo]
        self._chances = np.sort(chances[~is_typo])

    def candidates(self, texts: list[str], counts: list[int]) -> Iterator[Pair]:
        """Yield what texts may be typos of. A repeated one needs a far commoner target."""
        keys = np.array([folded(text) for text in texts], object)
        sizes = np.maximum(counts, [self.counts.get(key, 0) for key in keys])
        least = sizes * np.minimum(ESTABLISHED * sizes, DOMINANT)
        for at, target, edits, prior, is_wordlike in self._near(keys, least):
            words = _differences(keys[at], target)
            ours, theirs = (min(self.uses.get(word, 0) for word in side) for side in words)
            is_known = DOMINANT * (ours - self.counts[keys[at]] ** 0.5) >= theirs
            n_near = self._chances.searchsorted(prior, "right") + _PRIOR_LEVELS * prior
            chance = n_near / (len(self.sizes) + _PRIOR_LEVELS) * _KNOWN_WORD**is_known
            yield at, target, edits, chance, is_wordlike

    def _near(self, keys: Array, least: Array) -> Iterator[Pair]:
        """Pair each key with its nearest targets, of those that have at `least` so many cells."""
        asked = np.flatnonzero(least <= self.sizes.max(initial=-1))
        reach = np.minimum([len(key) * self._max_edited for key in keys], _MAX_EDITS)
        parts = [np.empty((0, 3), np.intp)]
        for some, near, is_beyond in self._windows(keys[asked]) if len(asked) else ():
            at = asked[some]
            edits = process.cdist(keys[at], self.targets[near], scorer=distance.OSA.distance)
            edits[is_beyond | (edits == 0) | (least[at, None] > self.sizes[near])] = _MAX_EDITS + 1
            reach[at] = np.minimum(reach[at], edits.min(axis=1))
            i, j = np.nonzero(edits == reach[at, None])
            parts.append(np.column_stack([at[i], near[j], edits[i, j]]))
        pairs = np.unique(np.vstack(parts), axis=0)
        for at, near, edits in pairs[pairs[:, 2] == reach[pairs[:, 0]]].tolist():
            if found := _likeness(keys[at], self.targets[near], edits):
                yield at, self.targets[near], edits, *found

    def _windows(self, keys: Array) -> Iterator[tuple[Indices, Indices, Mask]]:
        """Yield blocks of keys and of the targets near them. Mark the pairs beyond a window."""
        last = len(self.targets) - (width := min(_WINDOW, len(self.targets)))
        for step in (1, -1) if last else (1,):
            targets, texts = (pl.Series([k[::step] for k in some]) for some in (self.targets, keys))
            order, middles = targets.arg_sort().to_numpy(), targets.sort().search_sorted(texts)
            starts = (middles.cast(pl.Int64) - _WINDOW // 2).clip(0, last).to_numpy()
            places = starts.argsort()
            for group in np.split(places, np.flatnonzero(np.diff(starts[places] // _WINDOW)) + 1):
                near = np.arange(starts[group[0]], starts[group[-1]] + width)
                for part in slices(len(group), _CHUNK_TEXTS):
                    offsets = near - starts[group[part], None]
                    yield group[part], order[near], (offsets < 0) | (offsets >= width)


def _differences(key: str, target: str) -> tuple[Counter[str], Counter[str]]:
    ours, theirs = (Counter(_WORD.findall(text)) for text in (key, target))
    return ours - theirs, theirs - ours


def _likeness(key: str, target: str, edits: int) -> tuple[float, bool] | None:
    """Return how often true levels are so alike, by the words that differ, if a typo can be."""
    added, lost = map("".join, _differences(key, target))
    letters = [[*filter(str.isalpha, words)] for words in (added, lost)]
    if not (added and lost) or (letters[0] == letters[1] and not (added + lost).isalpha()):
        return None  # a word more or less, or other digits and signs
    chance = float(_SCALE * (edits / len(lost)) ** _POWER)
    may_be_true = chance > _USUAL or bool(_CODE.fullmatch(target))
    if edits == 1 and sorted(added) == sorted(lost):
        return _TRANSPOSED * chance, may_be_true
    # True words differ in their ending, in a letter for one of its kind, or in a whole syllable.
    head, tail = (end.similarity(added, lost) for end in (distance.Prefix, distance.Postfix))
    span = max(len(added), len(lost)) - head - tail
    kinds = [c.isalpha() + (c in _VOWELS) for c in added[head : head + 1] + lost[head : head + 1]]
    is_like = len(added) == len(lost) < _LONG and len(set(kinds)) == 1
    is_wordlike = 0 < span <= edits and (edits > 1 or not tail or is_like)
    return chance * _WORDLIKE**is_wordlike, is_wordlike or may_be_true
