"""Which cell breaks a rule. Only the scores of rows that break one are revised."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.evidence.numbers.blame import TOSS_UP
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.rules.breaks import (
    BASE_ODDS,
    MENDS_EQUATION,
    Breaks,
    BrokenRows,
)
from polars_outliers._forest.evidence.rules.evidence import Evidence, near_miss_density, weigh
from polars_outliers._forest.evidence.rules.kinds import Constant, Equation, Inequality, is_identity
from polars_outliers._forest.evidence.rules.rulebook import Rows, Rule, Rulebook
from polars_outliers._forest.learners.slips import FACTORS, NO_SLIP, PLACEHOLDER, SWAP

_CHUNK_CELLS = 1 << 21
_CANDIDATE = 0.02  # the least share of the blame that gets a cell flagged
_UNDECIDED = 0.5  # the most blame for a cell that may well be true
_LIKELY, _GROSS = 3, 30  # odds that a cell is wrong, rule or no rule
_MIN_FIT = 1e-3  # a less likely repair hints at a second wrong cell
_IF_SUSPECTED = 4  # how much more a cell weighs, if it looked wrong before any rule was read
_WRONG_KEY = 0.03  # how much less often a key is wrong than a value
_PER_CONSTANT, _PER_ORDERING = 100.0, 3.0  # factors on a cell's odds, for each that it breaks
_SWAPPED = 0.95  # the probability of a swap that mends three rules


@np.errstate(all="ignore")
def blame_breaks(rulebook: Rulebook, cells: Cells, scorer: Scorer) -> Breaks:
    """Find the rows that break a rule, and revise their `cells`."""
    table = Rows(cells.values, cells.codes)
    rows = [np.flatnonzero(rule.check(table.cells(rule.features))[1]) for rule in rulebook.rules]
    breaks = Breaks(rulebook, rows)
    _share_with_copies(rulebook, cells)
    broken = np.unique(np.concatenate([np.empty(0, np.intp), *rows]))
    for part in slices(len(broken), max(_CHUNK_CELLS // len(cells.values), 1)):
        _settle(BrokenRows(breaks, cells, scorer, broken[part]))
    return breaks


def _share_with_copies(rulebook: Rulebook, cells: Cells) -> None:
    """Make a value and its converted copy, where they agree, equally likely to be wrong."""
    table = Rows(cells.values, cells.codes)
    pairs = [r for r in rulebook.rules if r.is_conversion and max(r.features) < len(cells.scores)]
    for rule in [*pairs, *reversed(pairs)]:
        for source, copy in (rule.features, rule.features[::-1]):
            rows = np.flatnonzero(cells.probability[source] > cells.probability[copy])
            rows = rows[rule.check(table.cells(rule.features, rows))[0]]
            for part in (cells.probability, cells.share):
                part[copy, rows] = part[source, rows]


def _settle(state: BrokenRows) -> None:
    """Make the repairs that are clear, as each may mend other rules, and then flag the rest."""
    pairs = zip(state.breaks.rulebook.rules, state.breaks.rows, strict=True)
    places = [
        (rule, np.flatnonzero(np.isin(state.rows, rows))) for rule, rows in pairs if len(rows)
    ]
    places = [(rule, own) for rule, own in places if len(own)]
    # A row that breaks one equation and nothing else has no repair to wait for.
    is_alone = np.bincount(np.concatenate([own for _, own in places])) == 1
    for rule, own in places:
        _accept_known_slips(state, rule, own[~rule.is_exception(state.table, own)])
    for is_last in (False, True):
        for rule, own in places:
            own = own[rule.check(state.table.cells(rule.features, own))[1]]
            if is_last and isinstance(rule.relation, Equation):
                own = own[~is_alone[own]]
            if not len(own):
                continue
            if isinstance(rule.relation, Inequality):
                (_blame_ordering if is_last else _swap_back)(state, rule, own)
            elif isinstance(rule.relation, Constant):
                _blame_constant(state, rule, rule.relation, own, is_last)
            else:
                _blame_equation(state, rule, rule.relation, own, is_last | is_alone[own])


def _accept_known_slips(state: BrokenRows, rule: Rule, own: Indices) -> None:
    """Settle the placeholders and swaps that the forests found."""
    cells = state.cells
    for column in (feature for feature in rule.features if feature < state.n_checked):
        slips = cells.slip[column, state.rows[own]]
        found = own[state.is_flagged(column, own) & ((slips == PLACEHOLDER) | (slips == SWAP))]
        place = column, state.rows[found]
        partner = cells.values[cells.partner[place], place[1]]
        state.repair(column, found, np.where(cells.slip[place] == SWAP, partner, np.nan))
        state.name(rule, column, found)


def _weigh_terms(
    state: BrokenRows, rule: Rule, relation: Equation, own: Indices
) -> tuple[dict[int, Evidence], Floats, Floats]:
    """Return the evidence on each checked term, then each term's weight and its rules' factor.

    The last two are of shape (n_terms, n_rows).
    """
    cells, place = state.table.cells(rule.features, own), (np.c_[rule.features], own)
    were_masked, state.masked[place] = state.masked[place], True
    found: dict[int, Evidence] = {}
    weights, supports = np.zeros(cells.shape), np.ones(cells.shape)
    for term, feature in enumerate(rule.features):
        value, _ = solved = relation.solve(cells, term)
        if feature < state.n_checked:
            found[term] = weigh(state.scorer, state.matrix, own, state.masked, rule, term, solved)
            value = found[term].value
            # The forests also saw how the cells of the equation go with each other.
            suspicion = state.initial_probability[feature, own]
            weights[term] = found[term].weight * (1 + _IF_SUSPECTED * suspicion)
        else:
            weights[term] = near_miss_density(state.scorer, feature, cells[term] - value)
        weights[term] *= relation.leverage(term, np.where(value == 0, cells[term], value))
        weights[term, ~np.isfinite(value)] = 0
        supports[term] = state.support(rule, feature, own, value)
    state.masked[place] = were_masked
    return found, np.nan_to_num(weights * supports), supports


def _blame_equation(
    state: BrokenRows, rule: Rule, relation: Equation, own: Indices, is_last: Mask
) -> None:
    """Share the blame by the forests, the cells' slips and their other rules."""
    found, weights, supports = _weigh_terms(state, rule, relation, own)
    cells, checked = state.table.cells(rule.features, own), list(found)
    is_open = ~state.settled[np.c_[rule.features], own] & ~np.isnan(cells)
    weights = (weights + 1e-300) * is_open
    shares = np.nan_to_num(weights / weights.sum(axis=0))
    odds = np.nan_to_num([evidence.odds for evidence in found.values()]) * is_open[checked]
    is_slip = np.array([evidence.slip != NO_SLIP for evidence in found.values()])
    fits = np.nan_to_num([evidence.fit for evidence in found.values()])

    # A break the usual way is one more exception, unless a slip or a gross error explains it.
    was_suspected = state.initial_probability[np.c_[rule.features][checked], own] > _UNDECIDED
    is_gross = (odds > _GROSS) & was_suspected
    if is_identity(relation):  # perhaps one thing at two times, which may differ by any amount
        outside = state.scorer.domain.is_out_of_range(state.matrix.standardized[:, own])
        is_gross &= outside[rule.features][checked]
    is_clear = np.array([evidence.is_clear for evidence in found.values()])
    may_be_true = rule.is_usual(relation.gap(cells)[0]) & ~is_clear & ~is_gross
    may_be_true |= rule.is_exception(state.table, own)
    is_confirmed = supports >= MENDS_EQUATION
    stands_out = odds > np.maximum(1, _GROSS * (odds.sum(axis=0) - odds))
    confidence = np.where(is_confirmed[checked] | is_slip | stands_out, 1, fits / (fits + _MIN_FIT))
    shares[checked] *= np.where(may_be_true, _UNDECIDED, np.maximum(confidence, _UNDECIDED))
    # Where two cells are each wrong on their own showing, the equation tells nothing.
    are_several = (odds * np.minimum(supports[checked], 1) > _LIKELY).sum(axis=0) > 1
    are_several &= ~is_confirmed.any(axis=0) & ~may_be_true.all(axis=0)
    is_decided = (shares.max(axis=0) >= TOSS_UP) & ~are_several

    # A cell that is not checked cannot be flagged, so the likeliest of the rest stands for it.
    shares = shares[checked]
    is_blamed = (shares == shares.max(axis=0)) | (~is_decided & (shares >= _CANDIDATE))
    is_blamed = np.where(are_several, odds > _LIKELY, is_blamed)
    is_sure = are_several | (shares >= TOSS_UP)
    probability = np.where(are_several, odds / (1 + odds), shares)
    for i, (term, evidence) in enumerate(found.items()):
        column, is_due = rule.features[term], (is_decided | is_last) & is_open[term]
        state.clear(column, own, evidence, is_due & ~is_blamed[i])
        pick, value = is_due & is_blamed[i], np.where(are_several, np.nan, evidence.value)
        predicted = np.where(np.isfinite(value), value, evidence.predicted)[pick]
        slip = np.where(are_several, NO_SLIP, evidence.slip)[pick]
        state.flag(rule, column, own[pick], predicted, probability[i, pick], value[pick], slip)
        pick &= is_sure[i]
        state.cells.share[column, state.rows[own[pick]]] = 1
        state.repair(column, own[pick], value[pick])


def _blame_constant(
    state: BrokenRows, rule: Rule, relation: Constant, own: Indices, is_last: bool
) -> None:
    """Blame the value, unless the key is suspect or several values contradict it."""
    (column, key), cells = rule.features, state.table.cells(rule.features, own)
    value, odds = relation.solve(cells, 0)[0], state.own_odds(column, own)
    fits = np.abs(cells[0] - FACTORS[:, None] * value) <= 1e-6 * np.abs(cells[0])
    slip = np.where(fits.any(axis=0), fits.argmax(axis=0) + 1, NO_SLIP)
    weight = odds * state.support(rule, column, own, value)
    wrong_key = _WRONG_KEY * state.own_odds(key, own)
    wrong_key *= _PER_CONSTANT ** (state.n_broken(key, own, Constant) - 1)
    wrong_witness = (relation.witnesses(cells) == 1) * np.clip(odds, BASE_ODDS, 0.2)
    share = weight / (weight + wrong_key + wrong_witness)

    # In later data a value may have changed for good, as prices do, but seldom by much.
    domain = state.scorer.domain
    is_gross = np.abs(value - cells[0]) > domain.spread[column] / 2
    is_gross &= state.initial_probability[column, own] > _UNDECIDED
    may_be_true = (state.cells.folds is None) & ~is_gross
    may_be_true |= state.is_excused(column, own)
    is_extreme = np.abs(state.matrix.standardized[column, own]) > domain.extreme[column]
    may_be_true &= (slip == NO_SLIP) & ~is_extreme
    share[may_be_true] = share[may_be_true].clip(max=_UNDECIDED)
    pick = ((share >= TOSS_UP) | is_last) & ~state.settled[column, own]
    if key < state.n_checked:
        is_key_wrong = (wrong_key > np.maximum(weight, _WRONG_KEY)) & state.is_flagged(key, own)
        state.name(rule, key, own[is_key_wrong])
        pick &= ~is_key_wrong
    state.flag(rule, column, own[pick], value[pick], share[pick], value[pick], slip[pick])
    pick &= share >= TOSS_UP
    state.repair(column, own[pick], value[pick])


def _blame_ordering(state: BrokenRows, rule: Rule, own: Indices) -> None:
    """Go by the forests, since a bound gives no value. If they suspect neither cell, flag both."""
    cells, columns = state.table.cells(rule.features, own), rule.features
    odds = np.array([state.own_odds(column, own) for column in columns])
    weights = odds * _PER_ORDERING ** np.array(
        [state.n_broken(c, own, Inequality) for c in columns]
    )
    shares = np.minimum(weights / weights.sum(axis=0), _UNDECIDED)
    is_open = ~state.settled[np.c_[columns], own]
    is_found = (odds > 1) & np.array([state.is_flagged(column, own) for column in columns])
    is_found &= ~rule.is_exception(state.table, own)
    for term, column in enumerate(columns):
        state.name(rule, column, own[is_found[term] & is_open[term]])
        pick = ~is_found.any(axis=0) & is_open.all(axis=0) & (shares[term] >= _CANDIDATE)
        bound = cells[1 - term, pick]
        state.flag(rule, column, own[pick], bound, shares[term, pick], np.nan * bound, NO_SLIP)


def _swap_back(state: BrokenRows, rule: Rule, own: Indices) -> None:
    """Exchange two bounds where that mends another rule of each, as with a value between."""
    low, high = rule.features
    is_swapped = ~rule.is_exception(state.table, own)
    for column, partner in ((low, high), (high, low)):
        was_broken, is_broken = np.zeros((2, len(own)), bool)
        for other in state.breaks.rulebook.by_feature[column]:
            if other is not rule:
                swapped = [{column: partner, partner: column}.get(f, f) for f in other.features]
                was_broken |= other.check(state.table.cells(other.features, own))[1]
                is_broken |= other.check(state.table.cells(swapped, own))[1]
        is_swapped &= was_broken & ~is_broken & ~state.settled[column, own]
    own = own[is_swapped]
    cells = state.table.cells(rule.features, own)
    for column, partner, value in ((low, high, cells[1]), (high, low, cells[0])):
        state.flag(rule, column, own, value, np.full(len(own), _SWAPPED), value, SWAP)
        state.cells.partner[column, state.rows[own]] = partner
        state.repair(column, own, value)
