"""When waiting jobs should start: the scheduler run `forward` on a copy, and the `obstacles`."""
