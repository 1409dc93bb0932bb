"""Predictions and curves, from the user's arguments to labelled frames."""
