"""The command that hands out the files for Prometheus and Grafana."""

import click

COMMANDS: list[click.Command] = []
