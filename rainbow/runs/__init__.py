"""What a run keeps on disk, and what every long command needs around it: signals, progress, limits. No torch."""
