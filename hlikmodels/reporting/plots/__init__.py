"""Plots. Each takes ``ax=None``, returns matplotlib axes, and computes nothing."""
