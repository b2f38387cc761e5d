"""Counts the steps that users' environments take, in this process and in its children."""

steps = 0


def add(count: int) -> None:
    global steps
    steps += count


def take() -> int:
    """For a child, whose parent adds them to its own."""
    count = steps
    add(-count)
    return count
