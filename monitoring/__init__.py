"""Metrics, alert rules and the Grafana dashboard."""
