"""Smooth terms: their priors, and the search for their variances."""
