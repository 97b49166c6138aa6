"""The training loop, step, optimisers and checkpoints, independent of any task."""
