"""Playing and recording whole episodes. This needs a policy and an environment, and never a trainer."""
