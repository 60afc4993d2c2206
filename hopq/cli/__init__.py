"""The command line. Its modules import the client only when a command runs."""
