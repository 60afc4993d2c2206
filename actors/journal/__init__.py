"""The scheduler's store."""
