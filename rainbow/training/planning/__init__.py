"""Sizing a run to the machine, before it starts."""
