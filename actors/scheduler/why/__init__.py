"""Tells why a task waits. Nothing here is stored, and nothing here decides where a task runs.

obstacles   What keeps a task waiting whatever its place in the order. Metrics count these.
survey      Runs the filters of a pass over every node, and groups the nodes by reason.
advice      What a user or an administrator could change.
explain     Combines those three with the order and the reservations, for `hopq why`.
start_times Forecasts when the waiting steps will start.
warnings    What a submitter is told at once.
"""
