"""Saved fits: one zip of JSON and arrays, which holds no code and outlives this release."""
