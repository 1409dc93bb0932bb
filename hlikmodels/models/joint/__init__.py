"""Ordinary models, tied together by the random effects of their subjects."""
