"""Turns Python values into text that bash, or a directive, reads back unchanged."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from datetime import timedelta
from numbers import Real

_PLAIN_WORDS = re.compile(r"[\w%+,./:=@ -]+", re.ASCII).fullmatch
_PLAIN_VALUE = re.compile(r"[\w%+,./:=@-]*", re.ASCII).fullmatch

# Control characters, and the surrogates that stand for bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]")

# Quotes turn a keyword into a program's name, but only exec gets past a builtin or a function.
_KEYWORDS = re.compile(
    r"case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
    r"|-.*|.*=.*"
).fullmatch
_BUILTINS = re.compile(
    r"[.:[]|%.*|alias|bg|bind|break|builtin|caller|cd|command|compgen|complete|compopt|continue"
    r"|declare|dirs|disown|echo|enable|eval|exec|exit|export|fc|fg|getopts|hash|help|history|jobs"
    r"|kill|let|local|logout|mapfile|ml|module|popd|printf|pushd|pwd|read|readarray|readonly"
    r"|return|set|shift|shopt|source|suspend|test|times|trap|type|typeset|ulimit|umask|unalias"
    r"|unset|wait|workon",
    re.DOTALL,
).fullmatch


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def as_text(value: object) -> str:
    """Refuses values whose text would differ from one run to the next, which would break resume."""
    if isinstance(value, (str, int, float)):
        return value if type(value) is str else str(value)
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsencode(value).decode("utf-8", "surrogateescape")
    text = str(value)
    if value is None or isinstance(value, (set, frozenset)) or " at 0x" in text:
        raise TypeError(f"{value!r} has no lasting form as text: pass a string")
    return text


def as_duration(value: object) -> str:
    """A number is seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, Real):
        return f"{float(value):f}".rstrip("0").rstrip(".") + "s"
    return as_text(value)


def in_order(values: Iterable[object]) -> Iterable[object]:
    return sorted(values, key=repr) if isinstance(values, (set, frozenset)) else values


def _escape_byte(match: re.Match[str]) -> str:
    if match[0] == "\0":
        raise ValueError("a command or option cannot hold a NUL character")
    return "\\n" if match[0] == "\n" else f"\\x{ord(match[0]) & 0xFF:02x}"


def _escape(text: str, special: str) -> str:
    for character in "\\" + special:
        text = text.replace(character, "\\" + character)
    return _UNPRINTABLE.sub(_escape_byte, text)


def directive_value(text: str) -> str:
    return text if _PLAIN_VALUE(text) else '"' + _escape(text, '"$') + '"'


def shell_word(text: str) -> str:
    return "$'" + _escape(text, "'") + "'" if _UNPRINTABLE.search(text) else shlex.quote(text)


def argument_line(arguments: Iterable[object]) -> str:
    """A line on which bash starts a program with exactly these arguments."""
    given = list(arguments)
    words = [word if type(word) is str else as_text(word) for word in given]
    if not words or not words[0]:
        raise ValueError("a command needs a program")
    if "/" not in words[0] and isinstance(given[0], os.PathLike):
        words[0] = "./" + words[0]  # Path("./train") drops its dot, but is no name to look up
    program = words[0]
    line = " ".join(words)
    if not (_PLAIN_WORDS(line) and line.count(" ") == len(words) - 1 and all(words)):
        line = " ".join(map(shell_word, words))
    if _BUILTINS(program):
        return "exec " + line
    if _KEYWORDS(program) and line[0] not in "'$":
        return f"'{program}'{line[len(program) :]}"
    return line


def shell_line(text: str) -> str:
    """Refuses text that the task file would not read as exactly one task."""
    line = text.strip(" \t\r\n")
    if not line or line[0] == "#" or "\0" in line:
        raise ValueError(f"{text!r} is not a command")
    if "\n" in line or (len(line) - len(line.rstrip("\\"))) % 2:
        raise ValueError(
            f"{text[:200]!r} is not one whole line: join its commands with &&, or pass a list "
            "such as ['bash', '-c', script]"
        )
    return line
