"""The deterministic equivalent of the resolvent of a sample covariance, at one point z."""
