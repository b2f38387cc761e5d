"""Games and environments. Nothing here imports torch: the emulator workers load this package."""
