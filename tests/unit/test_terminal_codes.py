"""The escape keys of a session, and the modes that its output leaves in a terminal."""

import pytest

from hopq.client.tty.escapes import Escape, EscapeFilter
from hopq.errors import InvalidInput
from hopq.specs.workflow import Step, checked_job
from node_worker.keeper.screen_modes import ScreenModes, without_questions


@pytest.mark.parametrize(
    ("typed", "sent", "escapes"),
    [
        (b"~.", b"", [Escape.LEAVE]),
        (b"ls\r~?~.", b"ls\r", [Escape.HELP, Escape.LEAVE]),
        (b"cd ~.\r", b"cd ~.\r", []),
        (b"\x1b[200~\r~~~\r~.\r\x1b[201~\r~.", b"\x1b[200~\r~~~\r~.\r\x1b[201~\r", [Escape.LEAVE]),
        (b"\x1b[200~cut short\x03~.", b"\x1b[200~cut short\x03", [Escape.LEAVE]),
        (b"~/bin/x\r~~.", b"~/bin/x\r~.", []),
        (b"~\r~.", b"~\r", [Escape.LEAVE]),
    ],
)
def test_an_escape_counts_only_at_the_start_of_a_line(typed, sent, escapes):
    assert EscapeFilter().split(typed) == (sent, escapes)
    slowly = EscapeFilter()
    assert b"".join(slowly.split(bytes([key]))[0] for key in typed) == sent


@pytest.mark.parametrize("piece", [1, 3, 1000])
def test_only_the_modes_that_were_left_on_are_undone_however_the_output_is_cut(piece):
    output = b"\x1b[?2004h$ \x1b[?2004l\x1b[?1049;1h\x1b=\x1b[?25l\x1b[1mbold\x1b[0m\x1b[?12345h"
    modes = ScreenModes()
    for at in range(0, len(output), piece):
        modes.follow(output[at : at + piece])
    assert modes.codes_to_enter() == b"\x1b[?1049h\x1b[?1h\x1b=\x1b[?25l"
    assert modes.codes_to_leave() == b"\x1b[?25h\x1b>\x1b[?1l\x1b[?1049l"
    modes.follow(modes.codes_to_leave())
    assert modes.codes_to_leave() == b""


def test_old_output_asks_the_terminal_nothing():
    asking = b"a\x1b[6n\x1b[>c\x1b]11;?\x07\x1b[?12$p\x1bP+q436f\x1b\\\x1b[31mb"
    assert without_questions(asking) == b"a\x1b[31mb"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"stdin": True, "array": "1-3"}, "--stdin has one task"),
        ({"pty": True, "retries": 1}, "takes no --retries"),
        ({"pty": True, "output": "log"}, "not to --output"),
        ({"pty": True, "label": {"os": "windows"}}, "a Windows node has no --pty"),
    ],
)
def test_options_that_cannot_go_with_a_client_are_refused(options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        checked_job(["true"], options)


def test_a_workflow_has_no_interactive_step():
    with pytest.raises(InvalidInput, match="no other step"):
        checked_job([Step("a", "true", pty=True), Step("b", "true")], {})
