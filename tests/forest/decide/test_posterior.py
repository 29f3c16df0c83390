import itertools

import numpy as np
import pytest

from polars_outliers._forest.decide.posterior import weigh
from polars_outliers._forest.evidence.proposals import CLEARED, EXCUSED, Proposals
from polars_outliers._forest.learners.slips import NO_SLIP, SWAP

ROW = np.array([0])


def explanation(odds, causes):
    """`causes` maps columns to what is said of them."""
    columns, said = (np.c_[list(part)] for part in (causes, causes.values()))
    return Proposals.of(ROW, columns, np.log(odds), said)


def by_enumeration(explanations, n_columns):
    """Add up every set of explanations of which no two speak of one cell."""
    wrong, total = np.zeros(n_columns), 0
    for size in range(len(explanations) + 1):
        for account in itertools.combinations(explanations, size):
            said = [pair for _, causes in account for pair in causes.items()]
            if len(dict(said)) == len(said):
                total += (odds := np.prod([odds for odds, _ in account]))
                wrong[[column for column, cause in said if cause >= NO_SLIP]] += odds
    return wrong / total


@pytest.mark.parametrize("seed", range(20))
def test_probabilities_are_those_of_all_consistent_accounts(seed):
    rng = np.random.default_rng(seed)
    said = [
        *({column: NO_SLIP} for column in (0, 0, 1, 2, 3)),
        {0: SWAP, 1: SWAP},
        {0: CLEARED, 2: NO_SLIP},
        {0: EXCUSED, 1: EXCUSED, 2: EXCUSED},
    ]
    explanations = list(zip(rng.lognormal(0, 4, len(said)), said, strict=True))
    posterior = weigh(Proposals.join(explanation(*pair) for pair in explanations))
    assert posterior.probability == pytest.approx(by_enumeration(explanations, 4))


def test_rivals_share_the_blame_and_an_excuse_ends_it():
    rivals = [explanation(900, {0: NO_SLIP}), explanation(100, {0: CLEARED, 1: NO_SLIP})]
    posterior = weigh(Proposals.join(rivals))
    assert posterior.share == pytest.approx([0.9, 0.1])
    assert posterior.trouble == pytest.approx([1000 / 1001] * 2)
    excused = weigh(Proposals.join([*rivals, explanation(1e6, {0: EXCUSED, 1: EXCUSED})]))
    assert excused.trouble.max() < 0.001


@pytest.mark.parametrize(("odds", "named"), [(30, 3), (5, NO_SLIP)])
def test_a_slip_is_named_only_if_it_is_likelier_than_not(odds, named):
    both = explanation(10, {0: NO_SLIP}), explanation(odds, {0: 3})
    assert weigh(Proposals.join(both)).chosen.causes.tolist() == [named]
