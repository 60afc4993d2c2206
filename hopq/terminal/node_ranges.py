"""Writes a list of nodes with ranges in it. `hopq.specs.node_list` reads such a list."""

from collections.abc import Iterable


def compress(names: Iterable[str]) -> str:
    """Writes names as in `n[01-03,7],m1`. Like Slurm, it keeps their order."""
    groups: list[tuple[str, list[list[str]]]] = []  # a prefix, and the ends of each range
    for name in names:
        prefix = name.rstrip("0123456789")
        number = name[len(prefix) :]
        if not 0 < len(number) <= 18:
            groups.append((name, []))
        elif not groups or groups[-1][0] != prefix or not groups[-1][1]:
            groups.append((prefix, [[number, number]]))
        elif str(int((latest := groups[-1][1][-1])[1]) + 1).zfill(len(latest[0])) == number:
            latest[1] = number
        else:
            groups[-1][1].append([number, number])
    words = []
    for prefix, ranges in groups:
        numbers = ",".join(first if first == last else f"{first}-{last}" for first, last in ranges)
        words.append(prefix + (numbers if numbers.isdigit() or not numbers else f"[{numbers}]"))
    return ",".join(words)
