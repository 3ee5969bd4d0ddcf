import numpy as np
import pytest

from rmtlib.losses import LOSS_BY_NAME, Loss, Quantile, as_loss, check_loss
from rmtlib.regression._common.multi_output import make_classification_loss


@pytest.mark.parametrize("name", LOSS_BY_NAME)
@pytest.mark.parametrize("k", [2, 4])
def test_derivatives_match_finite_differences(name, k):
    loss, targets = make_classification_loss(name, k)
    rng, d = np.random.default_rng(0), len(loss.basis)
    scores = rng.normal(0, 2, (50, d))
    y = targets[rng.integers(k, size=50)]
    h = 1e-6 * rng.normal(size=d)
    value_change = (loss.value(scores + h, y) - loss.value(scores - h, y)) / 2
    slope_change = (loss.slope(scores + h, y) - loss.slope(scores - h, y)) / 2
    np.testing.assert_allclose(loss.slope(scores, y) @ h, value_change, atol=1e-13)
    np.testing.assert_allclose(loss.curvature(scores, y) @ h, slope_change, atol=1e-13)


def test_unknown_name_raises_with_valid_names():
    with pytest.raises(ValueError, match="logistic, softmax"):
        as_loss("cauchy")


@pytest.mark.parametrize("loss", [*map(as_loss, LOSS_BY_NAME), Quantile(0.2)], ids=repr)
def test_proximal_matches_generic_root_finder(loss):
    check_loss(loss)
    rng = np.random.default_rng(0)
    z = rng.standard_normal(500) * 10 ** rng.uniform(-2, 3, 500)
    delta = 10 ** rng.uniform(-6, 6, 500)
    y = rng.choice([-1.0, 1.0], 500)
    actual, expected = loss.proximal(z, y, delta), Loss.proximal(loss, z, y, delta)
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)
