"""Which rows a step's batch holds, and which rank gets each."""
