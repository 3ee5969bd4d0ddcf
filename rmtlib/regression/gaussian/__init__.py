"""The state evolution equations for Gaussian populations."""
