"""Measuring what a heuristic saves, by counting calls with it and without it."""

import rmtlib as rmt


def assert_heuristic_saves_calls(monkeypatch, run_workload, counted, owner, name, disabled):
    """With `owner.name = disabled`, the workload fails or makes over 5% more `counted` calls."""
    calls, original = [], getattr(*counted)
    monkeypatch.setattr(*counted, lambda *args: calls.append(1) or original(*args))
    run_workload()
    enabled_call_count = len(calls)
    calls.clear()
    monkeypatch.setattr(owner, name, disabled)
    try:
        run_workload()
    except rmt.ConvergenceError:
        return
    assert enabled_call_count < 0.95 * len(calls)
