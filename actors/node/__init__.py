"""The actor that stands for one node in the scheduler."""
