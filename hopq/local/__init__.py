"""A cluster on this machine: `up`, `down`, and the private RabbitMQ."""
