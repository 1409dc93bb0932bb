"""The blocks of a summary, and their layout as text, HTML and LaTeX."""
