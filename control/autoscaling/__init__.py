"""Starting and stopping nodes: arrays, capacity passes and the calls to a provider."""
