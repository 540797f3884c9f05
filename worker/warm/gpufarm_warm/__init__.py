"""The interpreter that imports modules once and forks tasks from itself.

It runs in the user's own Python, so it needs the standard library only. docs/warm-starts.md says
what it promises; worker/warm/wire.h describes its messages.
"""


class Cold(Exception):
    """A warm start might differ from a cold one. The text completes "started cold because"."""


class Outdated(Cold):
    """The same, for a reason that a new server would not have."""
