"""Empirical concentration of measure: of one real functional, and of a data set."""

from .measures import empirical_tail, scaling_exponent, spread, tail_exponent

__all__ = ["empirical_tail", "scaling_exponent", "spread", "tail_exponent"]
