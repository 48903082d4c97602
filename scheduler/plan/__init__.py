"""Building a plan, and seeing the cluster as it would be once that plan commits."""
