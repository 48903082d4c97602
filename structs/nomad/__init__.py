"""Values in the JSON of Nomad's HTTP API."""
