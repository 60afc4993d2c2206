"""The transport over RabbitMQ.

The daemons use pika, on their event loop. `daemon` holds the mailbox and consumes from it,
`publisher` sends with confirms, `acks` acknowledges deliveries, and `connection` wraps pika.
`removal` deletes the mailboxes of removed nodes.

A client uses py-amqp, which blocks and is quick to import. `client` is its link, `trials` lets
`hopq doctor` test an account's permissions, and `blocking` wraps py-amqp. `stream_link` carries
streams on py-amqp, for a worker too.

`permissions` says what each kind of account may do, and `management` sets that on the broker.

RabbitMQ raises an *alarm* when it is short of memory or disk space. It then stops reading from
every connection that publishes, until the alarm clears.
"""
