"""The user's own terminal, while it shows a terminal on a node.

local               Takes the terminal over, and gives it back as it was
escapes             The keys that are for the client itself, such as `~.`
posix, windows      Raw mode, reading and writing on each system
"""
