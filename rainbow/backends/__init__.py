"""The ways to run a learner: plain PyTorch, a CPU update written by hand, and CUDA graphs."""
