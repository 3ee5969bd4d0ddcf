"""Expectation propagation over the rows of a table."""
