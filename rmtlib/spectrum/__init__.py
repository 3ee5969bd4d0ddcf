"""The limiting spectral distribution, assembled from solutions of the resolvent equation."""
