"""Summaries in the layouts of R and SAS, for comparing line by line."""
