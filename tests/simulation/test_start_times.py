"""`why` forecasts a start from the time limits of the tasks that run, and of those ahead."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.crowd import Site


@pytest.mark.parametrize("settings", [{}, {"max_cpus": 3}])
def test_tasks_that_use_all_their_time_start_when_they_were_forecast_to(settings):
    site = Site({"cpus": 2}, {"cpus": 3}, **settings)
    site.reserve("disks", 400, 100)
    sizes = [(2, 100), (3, 200), (3, 50), (2, 150), (3, 300), (1, 450)]
    jobs = [site.submit(limit, cpus=cpus, time_limit=limit, grace=0) for cpus, limit in sizes]
    site.world.run(1)
    forecasts = {job: why.start.timestamp() for job in jobs if (why := site.why(job))}
    assert len(forecasts) >= 4
    site.world.run(2000)
    assert {job: site.start_of(job) for job in forecasts} == pytest.approx(forecasts, abs=2)


def test_there_is_no_forecast_behind_a_task_with_no_time_limit():
    site = Site({"cpus": 1})
    site.submit(100, time_limit=100)
    unlimited, behind = site.submit(100), site.submit(1, time_limit=1)
    assert site.why(unlimited).start
    assert site.why(behind).start is None


def test_a_listing_has_forecasts_only_if_it_asks_for_them():
    site = Site({"cpus": 1})
    site.submit(100, time_limit=100, array="1-2")
    site.world.run(1)

    def start(**query):
        (job,) = site.world.ask(rq.GetOverview, **query).jobs
        return job.groups[-1].first.waiting.start

    assert start() is None
    assert start(forecast=True).timestamp() == pytest.approx(site.world.now + 101, abs=1)
