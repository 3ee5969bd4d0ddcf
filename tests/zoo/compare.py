"""Paired comparisons over several random splits of one table."""

import numpy as np
import pytest

from tests.zoo.tables import DATASETS, draw_split

# Standard errors allowed. Among some hundreds of comparisons, 2 would fail several by chance.
MAX_Z_SCORE = 3


def evaluate_splits(table_name, compute_metrics, draw_count):
    """Evaluate `compute_metrics(train, test)` per seed. The last axis indexes the seeds."""
    return np.transpose(
        [compute_metrics(*draw_split(table_name, seed)) for seed in range(draw_count)]
    )


def compute_paired_tolerance(first, second):
    """The tolerance for the mean of paired differences."""
    return MAX_Z_SCORE * np.std(first - second, ddof=1) / np.sqrt(len(first))


def assert_mean_at_most(losses, baseline_losses, margin):
    assert losses.mean() <= baseline_losses.mean() + margin + compute_paired_tolerance(
        losses, baseline_losses
    )


def assert_unbiased(estimates, true_values, margin):
    assert abs(estimates.mean() - true_values.mean()) <= margin + compute_paired_tolerance(
        estimates, true_values
    )


def skip_if_grouped(table_name):
    if DATASETS[table_name].groups is not None:
        pytest.skip("the function has no groups parameter, and assumes independent rows")
