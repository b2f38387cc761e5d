"""One run: planning it, the loop, evaluation, checkpoints and logs."""
