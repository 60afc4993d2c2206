"""Follows the modes that a program's output switches on in the terminal that shows it.

An editor switches to the alternate screen, changes what the arrow keys send, and so on, and
switches back when it exits. A client that leaves earlier has to switch back for it. A client that
attaches later has to be told the modes, since the program sets them only once.

The codes are those of xterm, which other terminals share.
"""

import re

_LONGEST_CODE = 64
# The patterns are compiled at their first use, since most keepers never have a terminal.
_CODE = (
    rb"\x1b(?:\[\?(?P<numbers>[0-9;]{1,60})(?P<switch>[hl])"
    rb"|(?P<keypad>[=>])|\((?P<charset>[0B])|(?P<reset>c)"
    rb"|\[(?:(?P<style>[0-9;:]{0,60})m|(?P<margins>[0-9;]{0,20})r|4(?P<insert>[hl])"
    rb"|(?P<cursor>[0-9]?) q|>4;?(?P<modifiers>[0-9]?)m|(?P<keys>[<>=][0-9;]{0,20})u))"
)
# For each group of `_CODE`: the values that mean "off", and a code that switches it off.
_OFF = {
    "keypad": ((b">",), b"\x1b>"),
    "charset": ((b"B",), b"\x1b(B"),
    "style": ((b"", b"0", b"00"), b"\x1b[m"),
    "margins": ((b"",), b"\x1b7\x1b[r\x1b8"),  # it would also move the cursor to the top
    "insert": ((b"l",), b"\x1b[4l"),
    "cursor": ((b"", b"0"), b"\x1b[0 q"),
    "modifiers": ((b"", b"0"), b"\x1b[>4m"),
    "keys": ((b"<", b"<1", b"=0", b"=0;1"), b"\x1b[<u\x1b[=0u"),
}
# The numbered modes that are on in a new terminal: wrapping, and a visible cursor.
_USUALLY_ON = (7, 25)
# Arrow keys, reverse video, origin, the alternate screen, the mouse, focus, pasting, and updates.
_USUALLY_OFF = (1, 5, 6, 9, 47, 1047, 1049, *range(1000, 1007), 1015, 1016, 2004, 2026)
# The codes that make a terminal type an answer: for its kind, its cursor, its modes or its colors.
_QUESTION = (
    rb"\x1b(?:\[(?:[>=]?0?c|\??[56]n|>0?q|\?u|\?4m|\??[0-9]+\$p|(?:1[3-9]|2[01])t)"
    rb"|\][0-9;a-z]{1,20};\?(?:\x07|\x1b\\)|P[+$]q[^\x1b]{0,200}\x1b\\)"
)


class ScreenModes:
    """The modes that differ from a new terminal's, after all the output that `follow` was given."""

    def __init__(self) -> None:
        # The codes that switch each mode on and off, in the order in which they were switched on.
        self._changed: dict[str | int, tuple[bytes, bytes]] = {}
        self._unfinished = b""  # the end of the output, if that may be the start of a code

    def follow(self, output: bytes) -> None:
        output, end = self._unfinished + output, 0
        for code in re.finditer(_CODE, output):
            self._note(code)
            end = code.end()
        start = output.rfind(b"\x1b", max(end, len(output) - _LONGEST_CODE))
        self._unfinished = output[start:] if start >= 0 else b""

    def codes_to_enter(self) -> bytes:
        """Returns the codes that bring a new terminal into these modes."""
        return b"".join(on for on, _ in self._changed.values())

    def codes_to_leave(self) -> bytes:
        """Returns the codes that undo these modes."""
        return b"".join(off for _, off in reversed(self._changed.values()))

    def _note(self, code: re.Match[bytes]) -> None:
        if code["reset"]:
            self._changed.clear()
        elif code["switch"]:
            for number in map(int, filter(None, code["numbers"].split(b";"))):
                self._switch(number, code["switch"])
        elif name := code.lastgroup:
            values, off = _OFF[name]
            self._changed.pop(name, None)
            if code[name] not in values:
                self._changed[name] = code[0], off

    def _switch(self, number: int, switch: bytes) -> None:
        usual = b"h" if number in _USUALLY_ON else b"l"
        if switch == usual:
            self._changed.pop(number, None)
        elif number in _USUALLY_ON or number in _USUALLY_OFF:
            self._changed[number] = (
                b"\x1b[?%d%b" % (number, switch),
                b"\x1b[?%d%b" % (number, usual),
            )


def without_questions(output: bytes) -> bytes:
    """Returns old output without the codes whose answers would now arrive as stray keys."""
    return re.sub(_QUESTION, b"", output)
