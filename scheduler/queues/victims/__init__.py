"""Making room for queued work: by reclaim, preemption and consolidation."""
