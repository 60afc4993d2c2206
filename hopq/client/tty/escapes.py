"""Picks out the keys that are meant for the client. As in ssh, they are `~` at a line's start."""

from enum import Enum, auto

_TILDE = ord("~")
_LINE_ENDS = b"\r\n\x03"  # someone whose session hangs is likely to have tried Ctrl-C


class Escape(Enum):
    LEAVE = auto()
    HELP = auto()


_ESCAPES = {ord("."): Escape.LEAVE, ord("?"): Escape.HELP}


class EscapeFilter:
    """Splits what is typed into keys for the node and escapes. `~~` sends one `~`."""

    def __init__(self) -> None:
        self._at_line_start = True
        self._holds_tilde = False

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
            self._at_line_start = key in _LINE_ENDS
        return bytes(keys), escapes
