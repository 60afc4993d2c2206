"""A storm in which every job is a workflow."""

from tests.simulation.storm import Storm


class GraphStorm(Storm):
    workflows = 1
