"""Playing and recording whole games. This needs a policy and an environment, and never a trainer."""
