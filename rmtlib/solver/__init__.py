"""The stable semi-metric, and the solvers for fixed points, roots and minima."""
