"""Expectations of a loss's proximal map over a Gaussian score."""
