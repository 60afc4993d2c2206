"""How the parts of hopq talk to each other.

Clients, the scheduler and the workers never connect to one another. Each connects to a message
broker, and sends messages to *addresses* such as `scheduler` or `worker.n1`.

- `protocol/` defines the addresses and the messages. It does no I/O.
- `topology` says which exchanges and queues exist, and which addresses lead to each queue.
- `transport` is the interface through which a daemon or a client sends and receives bytes.
- `rabbitmq/` and `embedded/` implement that interface, and `connect` picks one for an `Endpoint`.
- `streams/` makes ordered bytes out of messages, for terminals, `exec` and forwarded ports.
- `snapshots` holds the metrics that the daemons hand to `monitoring`. They are defined here because
  this is the only package that both sides may import.

A transport promises little: a message may be lost, repeated, late or out of order, and the actors
repair all of that by reconciling. The actors do rely on three things.

1. The `user` of a delivery is the account that sent it, as checked by the broker.
2. A message is reported as confirmed only once it is in a queue. A worker extends its lease when a
   heartbeat is confirmed, so a false confirm could let two attempts of one task overlap.
3. Heartbeats and the scheduler's probes pass through one queue, in order. So when a probe comes
   back, the scheduler has seen every unexpired heartbeat that was confirmed ahead of it.

`tests/transport/test_contract.py` runs the same tests on both transports.
"""
