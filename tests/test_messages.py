"""Text from a file or a model cannot command the terminal through a message."""

import pytest

from dlmjax.errors import DlmjaxError, one_line, printable
from dlmjax.progress import say

HOSTILE = "\x1b]0;title\x07\x9b2J\u202eé"
ESCAPED = r"\x1b]0;title\x07\x9b2J\u202eé"


def test_control_characters_are_escaped_and_lines_are_kept():
    assert printable(f"{HOSTILE}\r\n\t") == f"{ESCAPED}\\r\n\t"


@pytest.mark.parametrize("kind", [DlmjaxError, OSError])
def test_an_error_is_safe_to_print(kind):
    assert one_line(kind(f"no\n{HOSTILE}")) == f"no {ESCAPED}"


def test_a_message_and_a_traceback_are_safe_to_print(capsys):
    say(HOSTILE)
    assert capsys.readouterr().err == f"{ESCAPED}\n"
    assert str(DlmjaxError(HOSTILE)) == ESCAPED
