"""Decides from a message's `user_id` alone whether its sender may use its address.

The broker's permissions enforce the same rules, but a sender can get a message routed around them,
so the scheduler checks again.
"""

from collections.abc import Collection, Sequence

from broker.protocol import addresses
from broker.protocol.accounts import Account
from broker.transport import Delivery

# The kinds of address that an account of each role may send to.
_ALLOWED_KINDS = {
    "user": ("scheduler", "job", "accounts"),
    "node": ("node", "heartbeat"),
    "scheduler": ("scheduler", "job", "accounts", "probe"),
}


def administrators(named: Collection[str] | None, accounts: Sequence[Account]) -> set[str]:
    """Returns the administrators, if the setting `[access] admins` is `named`."""
    found = set(named or ())
    for each in accounts:
        # The `own` accounts belong to whoever set the cluster up. That person is an
        # administrator unless the settings name the administrators.
        by_default = each.own and each.role != "node" and named is None
        if by_default or (each.admin and not each.own and not each.revoked):
            found.add(each.name or each.login)
    return found


class Authorizer:
    """Knows the cluster's accounts, which addresses each may use, and who is an administrator.

    `named_admins` is the setting `[access] admins`, or None if that is not set.
    """

    def __init__(self, named_admins: Collection[str] | None) -> None:
        self.admins: set[str] = set()  # changed in place, because others hold this very set
        self.users: set[str] = set()  # likewise; those with an account that is not revoked
        self._accounts: Sequence[Account] = ()
        self._by_login: dict[str | None, Account] = {}
        self.name_admins(named_admins)

    def name_admins(self, named_admins: Collection[str] | None) -> None:
        """Takes in a new value of the setting."""
        self._named_admins = named_admins
        self.admins.clear()
        self.admins.update(administrators(named_admins, self._accounts))

    def update(self, accounts: Sequence[Account]) -> None:
        """Takes in the current accounts. Given the same object as last time, it does nothing."""
        if accounts is self._accounts:
            return
        self._accounts, self._by_login = accounts, {each.login: each for each in accounts}
        self.name_admins(self._named_admins)
        self.users.clear()
        self.users.update(
            each.name for each in accounts if each.role == "user" and not each.revoked
        )

    def user_name(self, login: str) -> str:
        """Returns the user that an account stands for. Any other login is returned as it is."""
        account = self._by_login.get(login)
        return account.name if account and account.role == "user" else login

    def denial(self, delivery: Delivery) -> str | None:
        """Returns why the sender may not use the delivery's address, or None if it may."""
        account = self._by_login.get(delivery.user)
        kind, name = addresses.split(delivery.address)
        if not delivery.user:
            return "the message has no user_id property"
        if account is None or account.revoked:
            return "this account is not one of the cluster's; ask an administrator for a new file"
        if kind not in _ALLOWED_KINDS[account.role]:
            return f"a {account.role}'s account may not use that address"
        if account.role == "node" and account.name not in ("", name):
            return f"the account of {account.name} may not speak for another node"
        return None

    def may_hold_lease(self, delivery: Delivery) -> bool:
        """Says whether a denied delivery is a heartbeat that a real worker may have sent.

        The broker has confirmed such a heartbeat, which extends the worker's lease. The worker's
        tasks therefore run on, and the node must not be declared down.
        """
        account = self._by_login.get(delivery.user)
        kind, name = addresses.split(delivery.address)
        if kind != "heartbeat" or not delivery.user:
            return False
        return account is None or (account.role, account.name) == ("node", name)
