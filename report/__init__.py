"""Self-contained HTML pages, of a store and of simulations."""
