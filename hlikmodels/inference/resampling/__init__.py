"""Simulation and the bootstrap: drawing samples, and fitting them."""
