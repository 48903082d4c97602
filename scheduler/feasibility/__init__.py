"""The feasibility stack: which nodes could run a group, and why the others could not."""
