"""Finding all the rules of a table."""

import numpy as np

from polars_outliers._arrays import Floats, Indices, count, slices
from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.rules import kinds
from polars_outliers._forest.evidence.rules.discovery.coefficients import longest_constant
from polars_outliers._forest.evidence.rules.discovery.constants import find_constants
from polars_outliers._forest.evidence.rules.discovery.equations import establish
from polars_outliers._forest.evidence.rules.discovery.exceptions import find_exceptions, usual_sides
from polars_outliers._forest.evidence.rules.discovery.guesses import Guess, guess_equations, prune
from polars_outliers._forest.evidence.rules.discovery.orderings import find_orderings
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Dataset
from polars_outliers._forest.evidence.rules.kinds import Constant, Equation, Product, Relation
from polars_outliers._forest.evidence.rules.rulebook import Rule, Rulebook
from polars_outliers._types import NUMBERS

_BLOCK = 2_048  # features that can share an equation; more would take time in their square
_MAX_EXCEPTION_SHARE = 0.1  # of the rows
_Basis = dict[int, dict[int, float]]  # sparse vectors, by their last feature


@np.errstate(all="ignore")
def find_rules(rows: Rows, sample: Indices, encoding: Encoding) -> Rulebook:
    """Search a sample of the rows, in their columns of numbers and of text."""
    numbers, texts, n_numbers = encoding.numbers, encoding.texts, len(rows.numbers)
    if not encoding.n_checked:
        return Rulebook([])
    names = [feature.name for feature in numbers] + [""] * (n_numbers - len(numbers))
    names += [text.name for text in texts]
    values = np.full((len(names), len(sample)), np.nan)  # which a series' context stays
    values[: len(numbers)] = rows.numbers[: len(numbers), sample]
    for line, text, codes in zip(values[n_numbers:], texts, rows.codes, strict=False):
        line[:] = np.where(codes[sample] < len(text.levels), codes[sample], np.nan)
    table = Dataset.of(values)
    if table.values.shape[1] < MIN_ROWS:
        return Rulebook([])
    numeric = np.flatnonzero([feature.kind == NUMBERS for feature in numbers])
    labels = np.append(numeric[encoding.n_checked :], np.arange(n_numbers, len(names)))
    labels = labels[table.steps[labels] == 1]
    sequences = [index for index, feature in enumerate(numbers) if feature.known]  # times and keys
    rules = []
    for relation in _relations(table, names, encoding.n_checked, numeric, labels):
        features = relation.features
        gap, tolerance = relation.gap(table.values[features])
        broken, terms = np.abs(gap) > tolerance, [] if isinstance(relation, Constant) else features
        others = ([f for f in some if f not in features] for some in (labels.tolist(), sequences))
        exceptions, n_excepted = find_exceptions(table, broken, terms, *others)
        if n_excepted <= _MAX_EXCEPTION_SHARE * len(gap):
            known = relation.describe(names), [names[f] for f in features], table.steps[features]
            sides = usual_sides(table, relation, gap[broken])
            rules.append(Rule(*known, relation, exceptions, sides, count(broken) / len(gap)))
    return Rulebook(rules)


def _relations(
    table: Dataset, names: list[str], n_checked: int, numeric: Indices, labels: Indices
) -> list[Relation]:
    blocks = slices(len(numeric), _BLOCK)
    equations = [rule for block in blocks for rule in _equations(table, numeric[block])]
    equations = [rule for rule in equations if min(rule.features) < n_checked]
    together = {(a, b) for rule in equations for a in rule.features for b in rule.features}
    copies = [rule for rule in equations if len(rule.features) == 2]
    checked = np.setdiff1d(np.arange(n_checked), [max(rule.features) for rule in copies])
    twins = [max(rule.features) for rule in copies if kinds.is_identity(rule)]
    counts = checked[table.steps[checked] == 1]
    others: list[Relation] = [
        *find_constants(table, checked, labels, counts),
        *find_orderings(table, np.setdiff1d(np.arange(n_checked), twins), names),
    ]
    return [*equations, *(rule for rule in others if tuple(rule.features) not in together)]


def _equations(table: Dataset, features: Indices) -> list[Equation]:
    """Return the shortest equations, and none that follows from others."""
    guesses: dict[tuple[int, ...], Equation | None] = {}
    seen = set()
    for guess in guess_equations(table, features):
        if (name := _signature(guess)) in seen or guesses.get(name):
            continue
        seen.add(name)
        if (pruned := prune(table, guess)) and not guesses.get(name := _signature(pruned[0])):
            guesses[name] = establish(table, *pruned, features)
    sums: _Basis = {}
    products: _Basis = {}
    rules = {}
    for rule in sorted(filter(None, guesses.values()), key=_preference):
        if (name := tuple(sorted(rule.features))) in rules:
            continue
        if isinstance(rule, Product):
            is_new = _extend(products, rule.features, rule.powers)
        else:
            is_new = _extend(sums, rule.features, rule.weights)
            if len(rule.features) == 2 and not rule.offset:
                _extend(products, rule.features, np.array([-1.0, 1.0]))
        if is_new:
            rules[name] = rule
    return [rules[name] for name in sorted(rules)]


def _signature(guess: Guess) -> tuple[int, ...]:
    return guess.is_product, *sorted(guess.features.tolist())


def _preference(rule: Equation) -> tuple[object, ...]:
    """Of equations that imply each other, prefer exact sums, short ones, and plain constants."""
    is_exact = kinds.is_plain_sum(rule) and not rule.rounding.any()
    features = sorted(rule.features)
    return not is_exact, len(features), longest_constant(rule), features, isinstance(rule, Product)


def _extend(basis: _Basis, features: list[int], weights: Floats) -> bool:
    """Add a vector if Gaussian elimination shows it to be new, and tell whether it was."""
    vector = dict(zip(features, weights.tolist(), strict=True))
    while vector and (pivot := max(vector)) in basis:
        factor = vector[pivot] / basis[pivot][pivot]
        for feature, weight in basis[pivot].items():
            rest = vector.pop(feature, 0.0) - factor * weight
            if abs(rest) > 0.01 * abs(factor * weight):
                vector[feature] = rest
    if vector:
        basis[pivot] = vector
    return bool(vector)
