import numpy as np
import pytest

from metercast.compute import Absolute, Huber, Pinball, Squared, evaluate_loss
from metercast.errors import InputError


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (Squared(2), [18, 0.5, 0, 2]),
        (Absolute(), [3, 0.5, 0, 1]),
        (Huber(2), [4, 0.125, 0, 0.5]),
        (Pinball(0.9, 10), [27, 4.5, 0, 1]),
    ],
)
def test_each_term_has_its_textbook_value(term, expected):
    outputs = np.float32([[-2], [0.5], [1], [2]])
    assert evaluate_loss((term,), outputs, np.ones(4, np.float32)) == pytest.approx(expected)


def test_huge_and_missing_outputs_score_without_a_warning():
    losses = evaluate_loss((Pinball(0.5),), np.float32([[1e30], [np.inf], [np.nan]]), np.zeros(3, np.float32))
    np.testing.assert_allclose(losses, [5e29, np.inf, np.nan], rtol=1e-6)


@pytest.mark.parametrize(("term", "value"), [(Pinball, 90), (Pinball, 0), (Huber, 0), (Huber, np.nan)])
def test_impossible_terms_are_refused(term, value):
    with pytest.raises(InputError):
        term(value)
