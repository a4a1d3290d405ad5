"""Splitting text into arguments as a shell would, without anything else that a shell does."""

from __future__ import annotations

import os
import re
import shlex

_QUOTING = re.compile(r"""["'\\]""")
_SHELL_SYNTAX = re.compile(r"\$[\w({]|`|(?:^|\s)(?:~/|\d?[<>|;&])")


def split_words(text: str) -> list[str]:
    """Quotes and backslashes group words. Where they do not pair up, they are plain text."""
    words = _quoted_words(text) if _QUOTING.search(text) else None
    return text.split() if words is None else words


def _quoted_words(text: str) -> list[str] | None:
    try:
        # On Windows a backslash separates folders.
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError:
        return None


def needs_a_shell(text: str) -> bool:
    """Whether irace's shell would have made more of `text` than words."""
    unpaired = _QUOTING.search(text) and _quoted_words(text) is None
    return bool(unpaired or _SHELL_SYNTAX.search(text))
