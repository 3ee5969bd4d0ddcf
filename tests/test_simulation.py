import dataclasses
import io
import sys

import joblib
import numpy as np
import pytest
from distributed import Client, get_worker

from rmtlib._utils import progress
from rmtlib.simulation import simulate


@pytest.fixture
def trial():
    return lambda rng: rng.standard_normal(3)


def test_mean_and_stderr_match_distribution():
    result = simulate(lambda rng: rng.normal(5, 2, size=(2, 3)), 2500)
    assert result.draws.shape == (2500, 2, 3)
    np.testing.assert_allclose(result.stderr, 2 / 50, rtol=0.06)
    assert np.all(abs(result.mean - 5) < 4 * result.stderr)
    assert len(np.unique(result.draws)) == result.draws.size


def test_complex_draws_have_real_stderr():
    result = simulate(lambda rng: 1j + rng.normal() + 1j * rng.normal(), 2500)
    assert result.stderr == pytest.approx(np.sqrt(2) / 50, rel=0.06)
    assert abs(result.mean - 1j) < 4 * result.stderr


def test_boolean_mean_is_frequency():
    assert simulate(lambda rng: rng.random() < 0.3, 2000).mean == pytest.approx(0.3, abs=0.04)


def test_single_draw_has_nan_stderr(trial):
    assert np.isnan(simulate(trial, 1).stderr).tolist() == [True] * 3


@pytest.mark.slow
def test_draws_depend_only_on_seed_and_index(trial):
    draws = simulate(trial, 150, seed=3).draws
    np.testing.assert_array_equal(simulate(trial, 150, seed=3, n_jobs=2).draws, draws)
    np.testing.assert_array_equal(simulate(trial, 7, seed=3).draws, draws[:7])
    assert not np.isin(simulate(trial, 150, seed=4).draws, draws).any()


def test_dask_backend_gives_same_draws(trial):
    def run_on_worker(rng):
        get_worker()  # raises outside a Dask worker
        return trial(rng)

    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp"}
    with (
        Client(processes=False, dashboard_address=None, **cluster),
        joblib.parallel_config(backend="dask"),
    ):
        draws = simulate(run_on_worker, 100).draws
    np.testing.assert_array_equal(draws, simulate(trial, 100).draws)


def test_trial_may_reuse_output_buffer():
    buffer = np.empty(2)
    assert len(np.unique(simulate(lambda rng: rng.random(out=buffer), 200).draws)) == 400


@pytest.mark.parametrize(
    ("is_terminal", "delay", "is_shown"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_progress_bar_requires_terminal_and_elapsed_delay(
    monkeypatch, trial, is_terminal, delay, is_shown
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    simulate(trial, 10)
    assert ("/10" in stream.getvalue()) == is_shown


def test_result_is_frozen_with_short_repr():
    result = simulate(lambda rng: 2.5, 4)
    assert repr(result) == "Simulation(n_draws=4, mean=2.5, stderr=0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.mean = 0


@pytest.mark.parametrize(
    ("invalid_trial", "n_draws", "error", "message"),
    [
        (1.0, 5, TypeError, "must be a function"),
        (lambda rng: None, 5, TypeError, "got NoneType"),
        (lambda rng: 1, 0, ValueError, "positive integer"),
        (lambda rng: 1, 2.5, ValueError, "positive integer"),
        (lambda rng: np.ones(rng.integers(1, 9)), 10, ValueError, "same shape"),
        (lambda rng: np.ones(rng.integers(1, 9)), 1000, ValueError, "same shape"),
    ],
)
def test_invalid_input_raises(invalid_trial, n_draws, error, message):
    with pytest.raises(error, match=message):
        simulate(invalid_trial, n_draws)


@pytest.mark.slow
def test_multiprocessing_backend_and_float_n_draws_give_same_draws():
    expected = simulate(lambda rng: rng.random(), 100).draws
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        np.testing.assert_array_equal(simulate(lambda rng: rng.random(), 1e2).draws, expected)
