import numpy as np
import pytest

import rmtlib as rmt
from rmtlib.elm.activations import resolve_activation

IMAGES, DIGITS = rmt.datasets.load_mnist()
IMAGES = (IMAGES - IMAGES.mean(axis=0)) / 6
X, Y, X_TEST, Y_TEST = IMAGES[::10], DIGITS[::10] - 8.0, IMAGES[5::10], DIGITS[5::10] - 8.0


def simulate_errors(X, y, X_test, y_test, m, ridge, activation="relu", draw_count=60):
    sigma = resolve_activation(activation)

    def fit_and_compute_errors(rng):
        W = sigma.draw_weights(X.shape[1], m, rng)
        Z = sigma(X @ W)
        beta = np.linalg.solve(Z.T @ Z / len(X) + ridge * np.eye(m), Z.T @ y / len(X))
        return [
            np.sum((targets - sigma(rows @ W) @ beta) ** 2) / len(rows)
            for rows, targets in ((X, y), (X_test, y_test))
        ]

    return rmt.simulate(fit_and_compute_errors, draw_count).mean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "ridge", "activation"), [(150, 1e-2, "relu"), (150, 0, "sign"), (700, 1e-2, "erf")]
)
def test_errors_match_simulation_on_mnist(m, ridge, activation):
    predicted = rmt.predict_elm(
        X, Y, X_TEST, Y_TEST, n_neurons=m, ridge=ridge, activation=activation
    )
    simulated = simulate_errors(X, Y, X_TEST, Y_TEST, m, ridge, activation)
    np.testing.assert_allclose([predicted.train_error, predicted.test_error], simulated, rtol=0.03)


def test_errors_sum_over_outputs_and_grid_broadcasts():
    targets = np.column_stack([Y, X[:, 400]])
    options = {"n_neurons": [[50], [900]], "ridge": [1e-3, 0.1, 1]}
    joint = rmt.predict_elm(X, targets, **options)
    first, second = (rmt.predict_elm(X, y, **options) for y in targets.T)
    np.testing.assert_allclose(joint.test_error, first.test_error + second.test_error)
    assert first.train_error[1, 2] == pytest.approx(
        rmt.predict_elm(X, Y, n_neurons=900, ridge=1).train_error
    )


def test_leave_one_out_matches_explicit_held_out_prediction():
    rows, y = X[::4], Y[::4]
    n = len(rows)
    held_out_errors = [
        rmt.predict_elm(
            np.delete(rows, i, 0),
            np.delete(y, i),
            rows[[i]],
            y[[i]],
            n_neurons=60,
            ridge=0.05 * n / (n - 1),
        ).test_error
        for i in range(n)
    ]
    assert rmt.predict_elm(rows, y, n_neurons=60, ridge=0.05).test_error == pytest.approx(
        np.mean(held_out_errors), rel=0.015
    )


def test_infinite_width_matches_kernel_regression():
    fitted = rmt.activation_kernel(X_TEST, X) @ np.linalg.solve(rmt.activation_kernel(X), Y)
    limit = rmt.predict_elm(X, Y, X_TEST, Y_TEST, n_neurons=[np.inf, 1e12], ridge=0.1)
    np.testing.assert_allclose(limit.test_error, np.mean((Y_TEST - fitted) ** 2), rtol=1e-6)
    assert limit.train_error[0] == 0


def test_ridgeless_limit_is_continuous_and_diverges_at_interpolation_threshold():
    n = len(X)
    errors = rmt.predict_elm(
        X, Y, n_neurons=[[n - 9], [n + 9], [n]], ridge=[0, 1e-14, 1e-16]
    ).test_error
    np.testing.assert_allclose(errors[:2, 0], errors[:2, 1], rtol=1e-5)
    assert errors[2, 0] == np.inf
    assert errors[2, 2] == pytest.approx(10 * errors[2, 1], rel=1e-3)


def test_singular_kernel_matches_least_squares():
    rows = X @ np.random.default_rng(0).standard_normal((784, 10))
    hat_matrix = rows @ np.linalg.pinv(rows)
    residual = Y - hat_matrix @ Y
    predicted = rmt.predict_elm(rows, Y, n_neurons=50, ridge=0, activation="linear")
    assert predicted.train_error == pytest.approx(np.mean(residual**2))
    assert predicted.test_error == pytest.approx(
        np.mean((residual / (1 - np.diagonal(hat_matrix))) ** 2), rel=1e-5
    )


def test_gram_spectrum_matches_simulation():
    Z = np.maximum(X @ np.random.default_rng(0).standard_normal((784, 200)), 0)
    eigenvalues = np.linalg.eigvalsh(Z @ Z.T / len(X))[-200:]
    empirical_cdf = 1 - np.arange(200)[::-1] / len(X)
    assert (
        np.abs(rmt.predict_elm_spectrum(X, n_neurons=200).cdf(eigenvalues) - empirical_cdf).max()
        < 0.015
    )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[1:]), {}, "one per sample"),
        ((X, Y, X_TEST), {}, "both"),
        ((X, Y), {"ridge": -1}, "ridge must be"),
        ((X, Y), {"n_neurons": 0}, "n_neurons must be"),
        ((X, Y), {"n_neurons": [1, 2], "ridge": [1, 2, 3]}, "For a grid"),
        ((0 * X, Y), {}, "kernel is zero"),
    ],
)
def test_invalid_input_raises_with_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.predict_elm(*arguments, **{"n_neurons": 10, "ridge": 1, **options})


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["sign", "step", np.sign])
def test_nearly_parallel_rows_raise_for_discontinuous_activations(activation):
    X = np.random.default_rng(0).standard_normal((100, 30)) + 50
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    with pytest.raises(ValueError, match="Centre X first"):
        rmt.predict_elm(X, X[:, 0], n_neurons=200, ridge=1e-4, activation=activation)
    # The kernel's limit needs no concentration, and a smooth neuron varies on every row.
    for options in ({"n_neurons": np.inf, "activation": activation}, {"n_neurons": 200}):
        assert rmt.predict_elm(X, X[:, 0], ridge=1e-4, **options).test_error < np.mean(X[:, 0] ** 2)


def test_spectrum_alignment_matches_dense_population():
    rng = np.random.default_rng(0)
    X, direction = rng.standard_normal((80, 30)) / 30**0.5, 1 + rng.standard_normal(80)
    result = rmt.predict_elm_spectrum(X, n_neurons=160)
    dense = rmt.predict_spectrum(rmt.Population(2 * rmt.activation_kernel(X)), 160)
    assert result.alignment(direction)[0] > 0.2
    np.testing.assert_allclose(result.alignment(direction), dense.alignment(direction), atol=1e-6)


UNCENTERED = rmt.datasets.load_mnist()[0]
UNCENTERED = UNCENTERED / np.linalg.norm(UNCENTERED, axis=1).mean()
UNCENTERED_SPLIT = UNCENTERED[::14], DIGITS[::14] - 8.0, UNCENTERED[1::14], DIGITS[1::14] - 8.0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "ridge", "activation", "should_raise"),
    [
        (200, 1e-5, "relu", True),
        (100, 1e-7, "relu", True),
        (200, 1e-2, "relu", False),
        (1000, 1e-5, "relu", False),
        (200, 1e-5, "erf", False),
        (200, 1e-5, "abs", False),
        (100, 1e-2, "sign", False),
    ],
)
def test_uncentered_images_raise_only_if_prediction_is_biased(
    m, ridge, activation, should_raise, monkeypatch
):
    options = {"n_neurons": m, "ridge": ridge, "activation": activation}
    if should_raise:
        with pytest.raises(ValueError, match=f"n_neurons={m}, ridge={ridge}. Centre X first"):
            rmt.predict_elm(*UNCENTERED_SPLIT, **options)
        monkeypatch.setattr("rmtlib.elm.concentration.MAX_DISPERSION", np.inf)
    predicted = rmt.predict_elm(*UNCENTERED_SPLIT, **options).test_error
    simulated = simulate_errors(*UNCENTERED_SPLIT, m, ridge, activation, draw_count=12_000 // m)[1]
    assert (abs(predicted / simulated - 1) > 0.07) == should_raise


@pytest.mark.slow
def test_centered_images_match_simulation():
    rows, y, test_rows, test_y = UNCENTERED_SPLIT
    split = rows - rows.mean(axis=0), y, test_rows - rows.mean(axis=0), test_y
    predicted = rmt.predict_elm(*split, n_neurons=200, ridge=1e-5).test_error
    assert predicted == pytest.approx(simulate_errors(*split, 200, 1e-5)[1], rel=0.05)


def make_duplicates(counts):
    """120 images, each duplicated with noisy targets, and every row's group index."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(120).repeat(np.resize(counts, 120)))
    return X[::3][groups], Y[::3][groups] + 0.4 * rng.standard_normal(len(groups)), groups


@pytest.mark.slow
@pytest.mark.parametrize("counts", [[3], [1, 1, 2, 8]], ids=["even", "uneven"])
@pytest.mark.parametrize(("m", "ridge"), [(40, 0.05), (600, 1e-6)])
def test_duplicate_rows_are_left_out_together(counts, m, ridge):
    rows, y, groups = make_duplicates(counts)

    def refit_without_each_group(rng):
        Z = np.maximum(rows @ rng.standard_normal((784, m)), 0)
        Z = np.linalg.qr(Z[np.unique(groups, return_index=True)[1]].T, mode="r").T[groups]
        gram, moments = Z.T @ Z + len(y) * ridge * np.eye(Z.shape[1]), Z.T @ y
        residuals = []
        for held_out in np.arange(120)[:, None] == groups:
            features, targets = Z[held_out], y[held_out]
            beta = np.linalg.solve(gram - features.T @ features, moments - features.T @ targets)
            residuals.extend(targets - features @ beta)
        return np.mean(np.square(residuals))

    simulated = rmt.simulate(refit_without_each_group, 25)
    predicted = rmt.predict_elm(rows, y, n_neurons=m, ridge=ridge).test_error
    assert predicted == pytest.approx(simulated.mean, rel=0.06)


def test_merged_duplicates_match_perturbed_rows():
    rows, y, _ = make_duplicates([1, 1, 2, 8])
    perturbed = rows + 1e-9 * np.random.default_rng(0).standard_normal(rows.shape)
    merged, separate = (
        vars(rmt.predict_elm(inputs, y, X_TEST, Y_TEST, n_neurons=[50, 400], ridge=0.05))
        for inputs in (rows, perturbed)
    )
    for name, expected in separate.items():
        np.testing.assert_allclose(merged[name], expected, rtol=1e-6)
