"""Reading scores from runs and files, and their statistics."""
