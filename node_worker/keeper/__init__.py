"""The keeper: a small process that owns one attempt's processes at a time, and outlives the worker.

It runs under `python -I -S`, so everything in this package uses the standard library alone.
"""
