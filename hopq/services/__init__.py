"""Runs the daemons as the system's services: under systemd, or on Windows."""
