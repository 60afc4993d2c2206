"""Keeps the numbers that the scheduler exports to Prometheus.

The metrics learn only from what has been committed, so a batch that is rolled back counts nothing.
They never scan the jobs: a commit says which steps have changed, and only those are counted again.
So a scrape costs the same with ten jobs as with a hundred thousand. Counters start from zero when
the scheduler starts, as Prometheus expects.

`collector.py` has the counters and histograms, `totals.py` the gauges over the live jobs, and
`policy.py` those of partitions, projects and reservations. The `monitoring` package turns their
snapshot into Prometheus's format.
"""
