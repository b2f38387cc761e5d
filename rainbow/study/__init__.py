"""Many runs at once: sweeps, their status, statistics and reports. Loads no torch."""
