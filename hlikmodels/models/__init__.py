"""The public model classes: each chooses a response and the distributions of its effects."""
