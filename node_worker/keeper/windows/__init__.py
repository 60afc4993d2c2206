"""Containment on Windows: Job Objects, and a console that only the keeper and its task share."""
