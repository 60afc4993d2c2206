"""sshare: the share of the cluster that each project and each user has, and what they have used."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from broker.protocol.policy import MemberShare, ProjectInfo
from broker.protocol.views import Share
from hopq.client.client import Client
from hopq.slurm.listing import associations
from hopq.slurm.listing.columns import AccountingTable, OutputField
from hopq.slurm.mapping.attributes import ROOT_ACCOUNT
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.notation.display import user_named
from hopq.slurm.options.arguments import CommandSyntax

SYNTAX = CommandSyntax(
    "sshare [OPTIONS]",
    """accounts,A= all,a clusters,cluster,M= format,o= long,l noheader,n parsable,p parsable2,P
    users,u= Users,U""",
    ignored="partition,m",
)
_USUAL = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = (
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,"
    "GrpTRESMins"
)

_Claimant = ProjectInfo | MemberShare | Share


class _Claim(NamedTuple):
    """A project or a user, beside the others with which it competes."""

    account: str
    user: str
    weight: float
    usage: float
    share_of_weight: float
    share_of_usage: float
    order: tuple[float, ...]  # usage by weight, from the top level down; the least goes first
    budget: str = ""


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    args.refuse_operands()
    args.load_site()
    with Client() as client:
        claims = list(_claims(Policy(client).projects, client.shares().users, client.user))
        users = [user_named(word) for word in args.items("users")] or [client.user]
    accounts = {name.lower() for name in args.items("accounts")}
    table = AccountingTable(
        _fields(claims, is_indented="Users" not in args),
        args.items("format") or (_LONG if "long" in args else _USUAL).split(","),
        *args.delimiters(),
    )
    lines = (
        table.line(each)
        for each in claims
        if (not accounts or each.account.lower() in accounts)
        and (("all" in args or each.user in users) if each.user else "Users" not in args)
    )
    sys.stdout.writelines(() if "noheader" in args else table.heading())
    # Snakemake would take a blank line for the one account that is allowed.
    sys.stdout.writelines(line for line in lines if line.strip())
    return 0


def _claims(
    projects: Sequence[ProjectInfo], users: Sequence[Share], caller: str
) -> Iterator[_Claim]:
    """Yields the users who are in no project, and then each project with its members."""
    members = {each.user for project in projects for each in project.members}
    others = [each for each in users if each.user not in members]
    top: list[_Claimant] = [*others, *projects]
    root = ROOT_ACCOUNT if projects else ""
    if root:
        yield _Claim(root, "", 0, sum(each.usage for each in top), 0, 1, ())
    for each, claim in zip(top, _among(top, root, ()), strict=True):
        if isinstance(each, ProjectInfo):
            yield claim._replace(account=each.name, budget=associations.budget(each))
            own = {member.user: member for member in each.members}
            if each.users is None:  # it is open to the caller too
                own.setdefault(caller, MemberShare(user=caller, weight=1, usage=0))
            yield from _among([own[user] for user in sorted(own)], each.name, claim.order)
        else:
            yield claim


def _among(rivals: Sequence[_Claimant], account: str, above: tuple[float, ...]) -> Iterator[_Claim]:
    weights, usages = sum(each.weight for each in rivals), sum(each.usage for each in rivals)
    for each in rivals:
        yield _Claim(
            account,
            "" if isinstance(each, ProjectInfo) else each.user,
            each.weight,
            each.usage,
            each.weight / weights,
            each.usage / (usages or 1),
            (*above, each.usage / each.weight),
        )


def _fields(claims: Sequence[_Claim], is_indented: bool) -> list[OutputField[_Claim]]:
    total = sum(each.usage for each in claims if len(each.order) == 1)
    orders = sorted((each.order for each in claims if each.user), reverse=True)
    # As in Slurm's fair tree, the factor is a user's rank: 1 for those who go first.
    factors = {order: rank / len(orders) for rank, order in enumerate(orders, 1)}

    def account(each: _Claim) -> str:
        return " " * (len(each.order) if is_indented and each.account else 0) + each.account

    def level(each: _Claim) -> str:
        ratio = each.share_of_weight / each.share_of_usage if each.share_of_usage else math.inf
        return f"{ratio:f}" if each.order else ""

    return [
        OutputField("Account", account, -20),
        OutputField("User", lambda each: each.user, 10),
        OutputField("RawShares", lambda each: f"{each.weight:g}" if each.order else "", 10),
        OutputField("NormShares", lambda each: f"{each.share_of_weight:f}", 11),
        OutputField("RawUsage", lambda each: round(each.usage), 11),
        OutputField("NormUsage", lambda each: f"{each.usage / (total or 1):f}", 11),
        OutputField("EffectvUsage", lambda each: f"{each.share_of_usage:f}", 13),
        OutputField("FairShare", lambda each: f"{factors[each.order]:f}" if each.user else "", 10),
        OutputField("LevelFS", level, 10),
        OutputField("GrpTRESMins", lambda each: each.budget, 30),
    ]
