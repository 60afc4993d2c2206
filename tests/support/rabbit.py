"""A real RabbitMQ for the tests: in a container if Docker answers, else a private node."""

import contextlib
import secrets
from dataclasses import dataclass, field, replace

import amqp
import pytest

from broker import topology
from broker.endpoint import Endpoint
from hopq.local.rabbitmq import HOW_TO_INSTALL, PrivateRabbit, find_server
from tests.support import processes
from tests.support.waiting import until

# The cluster's own account, which is its administrator, and two ordinary users.
USERS = ("operator", "alice", "bob")
_IMAGE = "rabbitmq:4.1"
_NODES = ("n1", "n2", "n3", "n4", "extra", "win")


@dataclass
class Rabbit:
    endpoints: dict[str, Endpoint]
    own_processes: list = field(default_factory=list)

    def url(self, user="operator"):
        return self.endpoints[user].url(with_password=True)

    @contextlib.contextmanager
    def channel(self, user="operator"):
        """A plain AMQP channel, with nothing of hopq's in it."""
        at = self.endpoints[user]
        with amqp.Connection(
            f"{at.host}:{at.port}", at.user, at.password, virtual_host=at.path, confirm_publish=True
        ) as connection:
            yield connection.channel()

    def clear(self):
        mailboxes = [topology.SCHEDULER, *map(topology.worker, _NODES)]
        with self.channel() as channel:
            for queue in [topology.DEAD_LETTERS, *(q for each in mailboxes for q in each.queues)]:
                channel.queue_delete(queue.name)

    def dead_letters(self, count):
        """The next `count` of them, with their headers."""
        with self.channel() as channel:
            name = topology.DEAD_LETTERS.name
            return [until(lambda: channel.basic_get(name, no_ack=True)) for _ in range(count)]


@contextlib.contextmanager
def real_rabbit(folder):
    if _docker_answers():
        yield from _in_container()
        return
    if find_server() is None:
        pytest.fail(HOW_TO_INSTALL, pytrace=False)
    before = processes.alive_beneath()
    private = PrivateRabbit(folder, folder / "broker.log")
    private.start(USERS)
    try:
        own = processes.alive_beneath(spared=before)
        yield Rabbit({user: private.endpoint(user) for user in USERS}, own)
    finally:
        private.stop()


def _docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def _in_container():
    from testcontainers.community.rabbitmq import RabbitMqContainer

    password = secrets.token_hex(12)
    container = RabbitMqContainer(_IMAGE, username=USERS[0], password=password, vhost="hopq")
    with container:
        for user in USERS[1:]:
            for words in (
                ["add_user", user, password],
                ["set_permissions", "-p", "hopq", user, ".*", ".*", ".*"],
            ):
                result = container.exec(["rabbitmqctl", *words])
                assert result.exit_code == 0, result.output
        at = container.get_connection_params()
        first = Endpoint("rabbitmq", "hopq", at.host, at.port, USERS[0], password)
        yield Rabbit({user: replace(first, user=user) for user in USERS})
