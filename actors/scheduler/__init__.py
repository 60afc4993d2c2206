"""The actor that admits jobs and decides where tasks run."""
