"""A service that gives tenants sandboxes, and leaves it to Steppe where they run."""
