"""Private utilities. They import no other part of the package."""
