"""One check for each promise. Each is told of every step, and looks only at what it changed."""
