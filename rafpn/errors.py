"""How we tell users that their input is wrong."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file or an argument that the user has to change. The message says which, and how."""


def near_matches(name: object, known: Iterable[str]) -> str:
    """A sentence that suggests what a misspelt name may have meant. It lists a short set of choices whole."""
    by_lower = {choice.lower(): choice for choice in known}
    if close := get_close_matches(str(name).lower(), by_lower, n=4):
        return f"Did you mean {' or '.join(by_lower[match] for match in close)}?"
    return f"Choose from: {', '.join(by_lower.values())}." if len(by_lower) <= 20 else ""
