"""The learner on a CUDA device."""
