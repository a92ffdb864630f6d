"""A source of choices that leaves no option out by chance."""

import random
import re

_ADDRESS = re.compile(r" at 0x\w+")  # of a function among the options; it varies from run to run


class Decks:
    """Deals each choice from a shuffled deck, so every option comes up before any repeats."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._decks: dict[str, list[int]] = {}

    def __call__(self, size: int, site: object, /) -> int:
        if size > 64:
            return self._random.randrange(size)
        # With one copy of each card, two flags drawn in a row would always differ.
        name = repr(site)
        deck = self._decks.setdefault(_ADDRESS.sub("", name) if "0x" in name else name, [])
        if not deck:
            deck += list(range(size)) * (6 if size <= 4 else 1)
            self._random.shuffle(deck)
        return deck.pop()
