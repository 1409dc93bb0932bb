"""What fits predict, and the one delta method that gives its errors and limits."""
