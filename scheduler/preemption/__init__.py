"""Nomad's preemption: choosing allocations of lower priority to evict from one node."""
