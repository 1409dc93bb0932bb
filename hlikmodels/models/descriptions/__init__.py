"""What each kind of model says of its fits: the data behind summaries, reports and warnings."""
