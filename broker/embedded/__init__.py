"""The transport for one machine: a small broker in memory, behind a private Unix socket."""
