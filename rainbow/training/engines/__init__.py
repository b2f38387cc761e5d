"""What the loop hands its acting and learning to.

- `protocol`: what the loop asks of an engine.
- `serial`: each update ends before the next batch is sampled. This is the definition, and what a CPU runs.
- `overlapped`: a GPU makes one round's updates while the next round is played.
- `feed`: the replay's side of the work, which both share.
"""
