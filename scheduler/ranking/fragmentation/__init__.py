"""The `fragmentation` algorithm, which keeps GPUs usable for the tasks that are typical."""
