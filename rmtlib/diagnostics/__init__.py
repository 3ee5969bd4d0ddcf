"""Diagnostics of one sample: components, outliers, learning curve and Gaussian universality."""
