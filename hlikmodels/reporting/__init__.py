"""Summaries, warnings and methods paragraphs, as any model presents them."""
