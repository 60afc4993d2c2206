"""Finds work that the scheduler could have placed, and did not."""

from actors.scheduler.placement import DemandQueue, Pass


def missed_placement(world):
    """A node and a job, if a pass over what the jobs and nodes really have would place a task."""
    system, queue = world.host.system, DemandQueue()
    for actor in map(system.live_job, world.journal.live_jobs()):
        for step in actor.job.steps.values():
            queue.update(actor.demand(actor.job, step))
    nodes = {node.record.name: node.capacity() for node in system.nodes()}
    if not system.scheduler.needs_pass and (missed := Pass(queue, nodes).run()):
        return missed[0].node, missed[0].demand.job
    return None
