"""The applier: it checks each plan against the store as it is now, and writes what still fits."""
