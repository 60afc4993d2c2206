"""Gives a cluster its first accounts: on its private RabbitMQ, or on one that exists already."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from broker.connect import open_link
from broker.endpoint import Endpoint, Tls
from broker.protocol.accounts import DAEMONS_PREFIX, Account
from broker.rabbitmq import management, permissions
from broker.transport import AccessDenied, BrokerAway
from hopq.accounts import accounts_file
from hopq.accounts.accounts_file import AccountsFile, ManagementLogin
from hopq.accounts.backends import (
    AccountBackend,
    ManagementApiBackend,
    PrivateBackend,
    backend_for,
    choose_login,
)
from hopq.config import credentials, settings, settings_copy
from hopq.config.cluster_file import read_cluster_spec
from hopq.config.home import Home, Role
from hopq.config.locks import owner
from hopq.errors import Forbidden, InvalidInput, Refused, Unreachable
from hopq.private_rabbit import tls_listener
from hopq.private_rabbit.server import PrivateRabbit

VIRTUAL_HOST = "hopq"

_FIRST_SETTINGS = b"""# The cluster's settings. Every key is optional; docs/settings.md lists them.

[liveness]
# lease = "30s"

[node]
# allow_root = false
"""


def start_private(home: Home, admin: str, listen: str | None) -> dict[Role, Endpoint]:
    """Starts the private RabbitMQ with all the stored accounts, and `admin` as the first user.

    Returns the credentials for this home's scheduler, workers and client.
    """
    rabbit = PrivateRabbit(home.broker, home.log("broker"))
    with accounts_file.lock(home):
        old = accounts_file.load(home)
        local = rabbit.prepare(VIRTUAL_HOST, old.port if old else 0)
        public, config = tls_listener.configure(home, listen, local) if listen else (local, "")
        stored = AccountsFile(
            kind="private",
            url=public.url(),
            tls=public.tls or Tls(),
            port=local.port,
            accounts=old.accounts if old else (),
        )
        stored, own = _with_first_accounts(home, stored, PrivateBackend(rabbit), local, admin)
        accounts_file.save(home, stored)
        rabbit.start(stored.definitions(), own["client"], config)
    return own


def init(
    home: Home,
    broker: Endpoint,
    admin: str,
    management_urls: Sequence[str],
    definitions: Path | None,
    config: Path | None,
) -> str | None:
    """Sets up a cluster on an existing RabbitMQ. Returns a note for the user, if there is one.

    It can be run again: the accounts and their passwords are kept, and the rest is written anew.
    """
    new_settings = settings.read(config).data if config else None
    public = replace(broker, user="", password="")
    stored = AccountsFile(
        kind="definitions" if definitions else "managed",
        url=public.url(),
        tls=broker.tls or Tls(),
        manager=None if definitions else _manager(broker, management_urls),
        definitions_file=os.path.abspath(definitions) if definitions else None,
    )
    home.create()
    with accounts_file.lock(home):
        old = _check_home(home, stored)
        stored = stored.model_copy(update={"accounts": old.accounts if old else ()})
        backend = backend_for(home, stored)
        if isinstance(backend, ManagementApiBackend) and (ours := backend.own_logins()) and not old:
            raise Refused(
                f"the virtual host {stored.virtual_host} has a cluster already, with the account "
                f"{min(ours)}; name another in the URL, or run this in that cluster's HOPQ_HOME"
            )
        if definitions and definitions.exists() and not old:
            raise InvalidInput(f"{definitions} exists; name a new file", "definitions")
        stored, own = _with_first_accounts(home, stored, backend, public, admin)
        accounts_file.save(home, stored)  # first, so that a rerun can repair a failure below
        for role, endpoint in own.items():
            credentials.write(home.credentials(role), endpoint)
        if config or not home.settings.exists():
            data = _FIRST_SETTINGS if new_settings is None else new_settings
            settings_copy.store(home, data, config)
        note = backend.load(stored)
    if not definitions:
        check_reachable(own["client"], "\nThe accounts are made; run `hopq init` again to mend it.")
    return note


def check_reachable(endpoint: Endpoint, advice: str = "") -> None:
    """Logs in to the broker once. Raises Unreachable or Forbidden, ending with `advice`."""
    try:
        open_link(endpoint, 7).close()
    except BrokerAway as error:
        raise Unreachable("broker", f"the broker at {endpoint} is away: {error}{advice}") from None
    except AccessDenied as error:
        raise Forbidden(f"the broker at {endpoint}: {error}{advice}") from None


def _manager(broker: Endpoint, urls: Sequence[str]) -> ManagementLogin:
    if not broker.user:
        raise InvalidInput(
            "name the broker's administrator, as in amqps://ADMIN@HOST/hopq, "
            "or give --definitions FILE",
            "broker",
        )
    if not broker.password:
        raise InvalidInput(
            f"the password of {broker.user} is missing; give --password-file, "
            "or set HOPQ_BROKER_PASSWORD"
        )
    try:
        checked = [management.check_url(url) for url in urls] or management.usual_urls(broker)
    except ValueError as error:
        raise InvalidInput(str(error), "management") from None
    return ManagementLogin(urls=tuple(checked), user=broker.user, password=broker.password)


def _check_home(home: Home, stored: AccountsFile) -> AccountsFile | None:
    """Returns the home's present accounts, if any. Refuses a home that has another use."""
    old, spec = accounts_file.load(home), read_cluster_spec(home)
    elsewhere = "set HOPQ_HOME to another folder"
    if (old and old.kind == "private") or (spec and spec.broker != "external"):
        raise Refused(f"{home.path} has a cluster with a broker of its own; {elsewhere}")
    if old and old.virtual_host != stored.virtual_host:
        raise Refused(
            f"{home.path} has a cluster on the virtual host {old.virtual_host}; {elsewhere}"
        )
    if not old and owner(home.journal):
        raise Refused(f"a scheduler is running in {home.path}; stop it first")
    if not old and not spec and home.credentials("client").exists():
        raise Refused(f"{home.credentials('client')} would be overwritten; move it, or {elsewhere}")
    return old


def _with_first_accounts(
    home: Home, stored: AccountsFile, backend: AccountBackend, address: Endpoint, admin: str
) -> tuple[AccountsFile, dict[Role, Endpoint]]:
    """Adds or renews the accounts of the scheduler, of this machine's workers and of `admin`.

    Returns the new contents of accounts.json, and the three credentials. A password is kept if the
    home's credentials file still has it.
    """
    wanted_accounts: dict[Role, tuple[Literal["scheduler", "node", "user"], str, str]] = {
        "scheduler": ("scheduler", "", f"{DAEMONS_PREFIX}scheduler"),
        "node": ("node", "", f"{DAEMONS_PREFIX}node"),
        "client": ("user", admin, admin),
    }
    private, own = stored.kind == "private", {}
    for file, (role, name, wanted) in wanted_accounts.items():
        old = next((each for each in stored.accounts if each.own and each.role == role), None)
        login = old.login if old else choose_login(stored, backend, wanted)
        password = (
            _password_in(home.credentials(file), login, address) or permissions.new_password()
        )
        account = Account(
            login=login,
            role=role,
            name=old.name if old else name,
            password_hash=permissions.hash_password(password),
            admin=role == "user",
            own=True,
            declares=private,
        )
        stored = stored.with_account(account)
        alias = "" if private and account.name == login else account.name
        own[file] = replace(
            address, user=login, password=password, scheduler=stored.scheduler, name=alias
        )
    return stored, own


def _password_in(path: Path, login: str, address: Endpoint) -> str | None:
    with contextlib.suppress(InvalidInput):
        known = credentials.read(path)
        if (known.user, known.path) == (login, address.path):
            return known.password
    return None
