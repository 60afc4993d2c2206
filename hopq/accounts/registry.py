"""Adds, lists and revokes accounts. It runs on the scheduler's host, where accounts.json is."""

import contextlib
from collections.abc import Sequence

from broker.connect import open_stream_link
from broker.protocol import accounts as wire
from broker.protocol import addresses
from broker.protocol.accounts import Account, AccountInfo
from broker.protocol.requests import Refuse, Reply
from broker.transport import AccessDenied, BrokerAway, NoStreams
from hopq.accounts import accounts_file
from hopq.accounts.accounts_file import AccountsFile
from hopq.accounts.backends import AccountBackend, ManagementApiBackend, backend_for, choose_login
from hopq.config import credentials
from hopq.config.home import Home
from hopq.errors import HopqError, NotFound, Refused

_TRIAL_TIMEOUT = 10.0


class AccountRegistry:
    """Carries out requests about the accounts of one home.

    The scheduler uses it for remote administrators, and `Accounts` uses it directly on that host.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._stamp: object = None  # identifies the version of the file that `_accounts` is from
        self._accounts: Sequence[Account] = self._load().accounts

    def accounts(self) -> Sequence[Account]:
        """Returns every account. The same object is returned until a changed file has been read."""
        with contextlib.suppress(OSError, Refused):
            facts = self._home.accounts.stat()
            stamp = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
            if stamp != self._stamp:
                self._accounts, self._stamp = self._load().accounts, stamp
        return self._accounts

    def carry_out(self, request: wire.AccountRequest) -> Reply:
        """Returns the reply to a request, or raises HopqError."""
        if isinstance(request, wire.ListAccounts):
            found = [a for a in self._load().accounts if a.role == request.role and a.name]
            infos = [_info(a) for a in sorted(found, key=lambda a: a.name) if not a.revoked]
            return wire.AccountList(id=request.id, accounts=tuple(infos))
        with accounts_file.lock(self._home):
            stored = self._load()
            backend = backend_for(self._home, stored)
            if isinstance(request, wire.AddAccount):
                return self._add(stored, backend, request)
            return self._remove(stored, backend, request)

    def answer(self, request: wire.AccountRequest) -> Reply:
        """Does what `carry_out` does, but raises the scheduler's `Refuse` for any error."""
        try:
            return self.carry_out(request)
        except HopqError as error:
            raise Refuse(
                "not_found" if isinstance(error, NotFound) else "refused", str(error)
            ) from None

    def restore(self) -> bool:
        """Makes again the accounts that the broker has lost, and returns whether there were any.

        It also finishes any revocation that the broker missed.
        """
        with contextlib.suppress(HopqError):
            if self._load().kind != "managed":
                return False  # the other kinds of broker get their accounts from a file
            with accounts_file.lock(self._home):
                stored = self._load()
                backend = ManagementApiBackend(stored)
                for account in [each for each in stored.accounts if each.revoked]:
                    stored, _ = self._revoke(stored, backend, account)
                if not backend.is_complete(stored):
                    backend.load(stored)
                    return True
        return False

    def update_permissions(self) -> str | None:
        """Loads the accounts anew if the broker refuses them streams, as after an upgrade.

        Returns a note for the scheduler's log, or None if there was nothing to do. Raises Refuse.
        """
        try:
            if self._allows_streams():
                return None
            with accounts_file.lock(self._home):
                stored = self._load()
                to_do = backend_for(self._home, stored).load(stored)
        except (HopqError, BrokerAway) as error:
            raise Refuse("refused", str(error).partition("\n")[0]) from None
        if stored.kind == "definitions":
            return f"terminals and `hopq forward` need new permissions: {to_do}"
        return "the accounts now have the permissions that streams need"

    def _allows_streams(self) -> bool:
        """Tries the account of this machine's workers, whose permissions are as old as any."""
        try:
            endpoint = credentials.read(self._home.credentials("node"))
            link = open_stream_link(endpoint, addresses.NO_STREAM, _TRIAL_TIMEOUT)
        except (NoStreams, AccessDenied, HopqError):
            return False
        link.flush()
        link.close()
        return True

    def _load(self) -> AccountsFile:
        if stored := accounts_file.load(self._home):
            return stored
        raise Refused(
            f"{self._home.accounts} is missing; set HOPQ_HOME to the folder in which the cluster "
            "was set up, or restore the file from a copy"
        )

    def _add(
        self, stored: AccountsFile, backend: AccountBackend, request: wire.AddAccount
    ) -> Reply:
        role, name = request.role, request.name
        old, left_over = _issued(stored, role, name), None
        # A request with the stored password hash is a repeat, and is simply carried out again.
        if old and (old.revoked or old.password_hash != request.password_hash):
            if not (old.revoked or request.replace):
                raise Refused(
                    f"the {role} {name} has an account already; "
                    "--replace makes a new file, and revokes the old one"
                )
            stored, left_over = self._revoke(stored, backend, old)
        wanted = name if role == "user" else f"{wire.DAEMONS_PREFIX}node-{name}"
        kept = _issued(stored, role, name)
        account = Account(
            login=kept.login if kept else choose_login(stored, backend, wanted),
            role=role,
            name=name,
            password_hash=request.password_hash,
            admin=request.admin and role == "user",
        )
        stored = stored.with_account(account)
        note = backend.load(stored)
        if left_over and stored.kind == "definitions":
            note = f"{note}, after `rabbitmqctl delete_user {account.login}`"
        accounts_file.save(self._home, stored)
        return wire.AccountAdded(
            id=request.id,
            account=_info(account),
            url=stored.url,
            ca=stored.tls.ca,
            scheduler=stored.scheduler,
            note=note,
        )

    def _remove(
        self, stored: AccountsFile, backend: AccountBackend, request: wire.RemoveAccount
    ) -> Reply:
        role, name = request.role, request.name
        if account := _issued(stored, role, name):
            return wire.AccountRemoved(
                id=request.id, note=self._revoke(stored, backend, account)[1]
            )
        if any((each.role, each.name) == (role, name) for each in stored.accounts):
            raise Refused(f"{name} set the cluster up, and its account cannot be removed")
        raise NotFound(f"there is no {role} {name}")

    def _revoke(
        self, stored: AccountsFile, backend: AccountBackend, account: Account
    ) -> tuple[AccountsFile, str | None]:
        """Marks an account as revoked, and then deletes it from the broker and from the file.

        If the broker cannot delete it yet, it stays in the file as revoked, and a note is returned.
        """
        stored = stored.with_account(account.model_copy(update={"revoked": True}))
        accounts_file.save(self._home, stored)
        try:
            note = backend.delete(stored, account)
        except HopqError as error:
            raise Refused(
                f"the scheduler now refuses {account.name}, but the broker still has its account; "
                f"try again.\n{str(error).splitlines()[0]}"
            ) from None
        if note is None:
            stored = stored.without(account)
            accounts_file.save(self._home, stored)
        return stored, note


def _issued(stored: AccountsFile, role: wire.Role, name: str) -> Account | None:
    """Finds an account that was added later, as opposed to one of the cluster's first three."""
    return next(
        (a for a in stored.accounts if (a.role, a.name, a.own) == (role, name, False)), None
    )


def _info(account: Account) -> AccountInfo:
    return AccountInfo(name=account.name, admin=account.admin, account=account.login)
