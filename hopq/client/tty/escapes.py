"""Picks out the keys that are meant for the client. As in ssh, they are `~` at a line's start."""

from enum import Enum, auto

_TILDE = ord("~")
_LINE_ENDS = b"\r\n\x03"  # someone whose session hangs is likely to have tried Ctrl-C
_PASTE_BEGINS, _PASTE_ENDS = b"\x1b[200~", b"\x1b[201~"  # if the program has asked for these marks
_CTRL_C = 3


class Escape(Enum):
    LEAVE = auto()
    HELP = auto()


_ESCAPES = {ord("."): Escape.LEAVE, ord("?"): Escape.HELP}


class EscapeFilter:
    """Splits what is typed into keys for the node and escapes. `~~` sends one `~`.

    Text that the terminal marks as pasted holds no escapes. Ctrl-C ends a paste that lacks its end.
    """

    def __init__(self) -> None:
        self._at_line_start = True
        self._holds_tilde = False
        self._is_pasting = False
        self._latest = b""  # as many keys as a paste's mark has, since a read may end inside a mark

    def split(self, typed: bytes) -> tuple[bytes, list[Escape]]:
        keys, escapes = bytearray(), []
        for key in typed:
            if self._holds_tilde:
                self._holds_tilde = False
                if key in _ESCAPES:
                    escapes.append(_ESCAPES[key])
                    if _ESCAPES[key] is Escape.LEAVE:
                        break
                    continue
                if key != _TILDE:
                    keys.append(_TILDE)
            elif self._at_line_start and key == _TILDE:
                self._holds_tilde = True
                continue
            keys.append(key)
            self._follow_paste(key)
            self._at_line_start = key in _LINE_ENDS and not self._is_pasting
        return bytes(keys), escapes

    def _follow_paste(self, key: int) -> None:
        self._latest = self._latest[1 - len(_PASTE_BEGINS) :] + bytes([key])
        if self._latest == _PASTE_BEGINS:
            self._is_pasting = True
        elif self._latest == _PASTE_ENDS or key == _CTRL_C:
            self._is_pasting = False
