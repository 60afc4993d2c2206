"""The actor that owns one job's tasks."""
