"""Dependencies between jobs: the `links` to each job's causes, and the `keeping` of its gate."""
