"""Saying how a process ended."""

import signal


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
