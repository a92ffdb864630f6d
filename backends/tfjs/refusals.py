"""Errors with which TensorFlow.js declines a call on purpose. Any other error is a failure."""

import re

_REFUSAL = re.compile(
    "|".join(
        (
            r"not (yet|currently) (been )?(supported|implemented)",
            r"(does not|doesn't) (yet )?support",
            r"only supports?\b",
            r"is not (supported|implemented)",
        )
    ),
    re.IGNORECASE,
)


def is_refusal(message: str) -> bool:
    return bool(_REFUSAL.search(message))
