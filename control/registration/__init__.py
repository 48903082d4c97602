"""Storing a job: what is added to it, what is refused, and the evaluation that follows."""
