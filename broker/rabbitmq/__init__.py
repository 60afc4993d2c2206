"""The product's transport: pika for the daemons, kombu for the client."""
