"""Prints states.md from the tables of legal moves: python docs/draw_states.py > docs/states.md"""

from broker.protocol.states import JOB_MOVES, NODE_MOVES, TASK_MOVES

INTRODUCTION = """\
# States

These diagrams are drawn from the tables in `broker/protocol/states.py`, by
`python docs/draw_states.py > docs/states.md`. An arrow's label is the event in `history`.
"""


def page() -> str:
    parts = [INTRODUCTION]
    for kind, table in (("task", TASK_MOVES), ("job", JOB_MOVES), ("node", NODE_MOVES)):
        arrows = [
            f"    {state} --> {after}: {kind}.{change}"
            for state, moves in table.items()
            for change, after in moves.items()
            if after != state
        ]
        diagram = "\n".join(["stateDiagram-v2", f"    [*] --> {next(iter(table))}", *arrows])
        parts.append(f"## {kind.title()}s\n\n```mermaid\n{diagram}\n```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
