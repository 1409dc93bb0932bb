"""Where a subject is in a graph of states, given the hazard of each transition."""
