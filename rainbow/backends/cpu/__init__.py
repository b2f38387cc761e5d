"""The learner's update, written a second time, by hand, for a CPU: the same float32 maths on the same tensors.

- `torsos`: the torso's passes, by the kind of observation.
- `vectors` and `gru`: the torsos of vectors, with their gradients.
- `patches` and `convolutions`: each distinct patch of a batch is convolved once. Most of an Atari screen repeats.
- `shifts`: images are shifted while they are still bytes.
- `streams`: a noisy weight is formed once an update.
- `acting`: a small network acts in one kernel.
- `loss`: the projection, the loss and its gradient are one kernel.
- `adam`: clipping, Adam for μ and σ, and the next noisy weight are one pass over memory.
- `products`: matrix products that can leave rows and terms out.
- `sparse`: matrix products that skip zeros, which most activations are.
- `backend`: the order of the work, in two halves that can run on two threads.
"""
