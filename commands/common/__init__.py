"""What the commands share: opening the cluster, finding what a user named, and printing."""
