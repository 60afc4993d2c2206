"""The scheduler process: its actors, the host that runs them, and the journal."""
