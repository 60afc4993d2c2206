"""What a worker's order does to an attempt's custody, in a keeper and in the simulation alike."""

from node_worker.keeper.custody import Custody
from node_worker.keeper.lines import Line


def obey(custody: Custody, order: Line, now: float) -> None:
    """Advance the custody first: a lease that has run out is acted on before any order."""
    match order["op"]:
        case "renew":
            custody.renew(order["lease"], order["thaw"], now)
        case "stop":
            custody.stop("canceled", order["reason"], order["force"], order["grace"], now)
        case "discard":
            custody.lose(order["why"], None, now)
        case "evict":
            custody.out_of_memory(order["why"], now)
        case "signal":
            custody.signal(order["signal"])
        case "limit":
            custody.time_limit = order["time_limit"]
