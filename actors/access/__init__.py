"""Decides whether a message that has reached the scheduler is accepted.

Theory of operation
-------------------
A message passes three checks, in this order, before an actor sees it.

1. `authorizer`: may this account use this address? The broker vouches for the sender's account in
   the message's `user_id`, and the body is not read. The check is skipped on a cluster that has no
   accounts of its own.
2. `envelope`: is the body a well-formed message, of a type that belongs at this address?
3. `validation`: is the request consistent with the journal and the site's settings? And
   `quotas`: does it leave its user within what the site lets one user have in the queue? And
   `full_disk`: may it draw on the journal's reserve?

A message that fails the first or second check is dead-lettered, and a client is also told why if
its reply address can be read. A request that fails the third is simply refused. Whether a user may
change a particular job or node is decided later, by the actor that owns it.

Requests that add, remove or list accounts need I/O, so no actor can serve them. After the first
check they go to `account_requests`. For the same reason, a request to reload the settings goes to
`reload_requests` after the second check.

On the way out, `privacy` takes other users' paths out of the reply to a query.

Invariants
----------
- The sender's identity comes only from `user_id`, and never from the body.
- A reply goes only to an address of the user who asked.
- Nothing in this package writes to the journal or changes an actor.
"""
