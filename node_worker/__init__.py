"""The daemon on each node: the worker actor, its host, and the keepers that own processes."""
