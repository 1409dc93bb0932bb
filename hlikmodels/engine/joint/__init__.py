"""Models that share the random effects of their subjects."""
