"""Ops on strings, which are sequences of UTF-8 bytes."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from ...core import Array, Case, Shape, to_bytes, to_text
from ...core.errors import InvalidCall
from ..drawing import Call, Draw, Filler, Palette, Tensor, Values
from ..op import op, require, require_shape
from ..shared.farmhash import fingerprint64
from ..signature import Indices
from .ragged import require_splits, splits_of, without_a_row
from .sparse import INT32_INDICES

STRING = ("string",)
_PLAIN, _ACCENTED = "aaabbc  ,,.B019", "ab ,.\t\né日🙂"


def _texts(*lengths: int) -> Values:
    """Strings of about these lengths, over few characters so that patterns match."""

    def values(filler: Filler, dtype: str, shape: Shape) -> Array:
        if filler.palette is Palette.TIES:
            return filler.fill(dtype, shape)
        plain = filler.palette in (Palette.INTEGERS, Palette.NORMAL, Palette.ONE_SIGN)
        ends = filler.rng.choice(lengths, math.prod(shape)).cumsum().tolist()
        text = "".join(
            filler.rng.choice(list(_PLAIN if plain else _ACCENTED), max(ends, default=0))
        )
        return _tensor(text[start:end] for start, end in pairwise([0, *ends]))

    return values


_PHRASES = _texts(0, 1, 2, 3, 5, 8, 13)


def _tensor(texts: Iterable[str]) -> Array:
    return np.array(list(texts), dtype=object)


def _text_traits(case: Case) -> Iterator[str]:
    texts = [text for x in case.inputs.values() if x.dtype == object for text in x.flat]
    if not all(text.isascii() for text in texts):
        yield "non-ascii"


def _shorter_texts(case: Case) -> Iterator[Case]:
    name, texts = next(iter(case.inputs.items()))
    for place, text in enumerate(texts.ravel()[:4]):
        half = len(text) // 2
        for shorter in dict.fromkeys((text[:half], text[half:], text[1:], text[:-1])):
            if shorter != text:
                changed = texts.copy()
                changed.flat[place] = shorter
                yield case.with_inputs({name: changed})


# Syntax that RE2, JavaScript and Python share.
_PATTERNS = ("a", "ab", " +", "[ab]", "[^a]", r"\d+", r"\s", r"\.", ".", "^a", "b$", "a|bc", "é")
_GROUPED = ("(a)b", r"(\w+) ", "([,.])", "(a+?)(b|c)")


def _replace_calls(draw: Draw) -> Call:
    pattern = draw.pick(*_PATTERNS, *_GROUPED, "a*", "b{2}")
    rewrites = ("", "x", " ", "aa", "日", "$", "$$") + (r"<\1>",) * (
        3 if pattern in _GROUPED else 0
    )
    attrs = {"pattern": pattern, "rewrite": draw.pick(*rewrites), "replaceGlobal": draw.flag()}
    return Call({"x": draw.tensor(draw.shape(limit=70), _PHRASES)}, attrs)


def _compiled(pattern: str) -> re.Pattern[str]:
    require("[:" not in pattern, "attrs.pattern: the reference has no POSIX classes")
    # Python's $ also matches before a final line break.
    strict = re.sub(r"\\.|\[(?:\\.|[^\]])*\]|(\$)", lambda m: r"\Z" if m[1] else m[0], pattern)
    try:
        return re.compile(strict, re.ASCII)
    except re.error as error:
        raise InvalidCall(f"attrs.pattern: the reference can't read it: {error}") from None


def _replace_traits(case: Case) -> Iterator[str]:
    yield from _text_traits(case)
    if re.search(r"[\\$].", case.attrs["rewrite"]):
        yield "escape-in-rewrite"
    if _compiled(case.attrs["pattern"]).fullmatch(""):
        yield "empty-match"


_of_text = partial(op, dtypes=STRING, shrinks=_shorter_texts)


@_of_text(
    "StaticRegexReplace",
    _replace_calls,
    differs="The reference reads only the syntax that RE2 shares with Python.",
    fills=2,
    traits=_replace_traits,
)
def static_regex_replace(
    x: Array, *, pattern: str, rewrite: str, replaceGlobal: bool = True
) -> Array:
    compiled = _compiled(pattern)
    escapes = {"\\", *map(str, range(compiled.groups + 1))}
    require(escapes.issuperset(re.findall(r"\\(.?)", rewrite)), "attrs.rewrite: no such group")

    def replaced(text: str) -> str:
        previous_end = -1

        def rewritten(match: re.Match[str]) -> str:
            nonlocal previous_end
            # RE2 takes no empty match straight after another match.
            follows, previous_end = match.end() == previous_end, match.end()
            if follows:
                return ""
            return re.sub(
                r"\\(\d)|\\\\", lambda m: match[int(m[1])] or "" if m[1] else "\\", rewrite
            )

        return compiled.sub(rewritten, text, count=0 if replaceGlobal else 1)

    return _tensor(map(replaced, x.flat)).reshape(x.shape)


def _n_gram_calls(draw: Draw) -> Call:
    (count,) = draw.sizes(1, limit=40)

    def cuts(filler: Filler, dtype: str, shape: Shape) -> Array:
        return np.sort([0, count, *filler.rng.integers(0, count + 1, shape[0] - 2)])

    attrs = {
        "separator": draw.pick(" ", "|", "", "--", "é"),
        "nGramWidths": [draw.pick(1, 2, 2, 3, 3, 4, 7) for _ in range(draw.pick(1, 1, 2, 3))],
        "leftPad": draw.pick("<", "", "LP"),
        "rightPad": draw.pick(">", "", "RP"),
        "padWidth": draw.pick(0, 0, -1, 1, 2, 5),
        "preserveShortSequences": draw.flag(),
    }
    splits = Tensor("int32", (draw.integer(2, 5),), cuts)
    return Call({"data": draw.tensor((count,), _texts(0, 1, 1, 2, 3)), "dataSplits": splits}, attrs)


def _n_gram_shrinks(case: Case) -> Iterator[Case]:
    for (splits,), data in without_a_row([case.inputs["dataSplits"]], case.inputs["data"]):
        yield case.with_inputs({"data": data, "dataSplits": splits})
    if len(widths := case.attrs["nGramWidths"]) > 1:
        yield from (case.with_attrs({"nGramWidths": [width]}) for width in widths)
    yield from _shorter_texts(case)


@op("StringNGrams", _n_gram_calls, STRING, fills=2, traits=_text_traits, shrinks=_n_gram_shrinks)
def string_n_grams(
    data: Array,
    dataSplits: Indices,
    *,
    separator: str,
    nGramWidths: list[int],
    leftPad: str,
    rightPad: str,
    padWidth: int,
    preserveShortSequences: bool,
) -> list[Array]:
    require(data.ndim == 1, "inputs.data: must be a vector")
    require_splits("dataSplits", dataSplits, data.size)
    require(min(nGramWidths, default=0) > 0, "attrs.nGramWidths: must list positive widths")
    pads = (width - 1 if padWidth < 0 else min(padWidth, width - 1) for width in nGramWidths)
    require_shape([sum(data.size + dataSplits.size * max(pad, 1) for pad in pads)], "attrs")

    def padded(words: list[str], count: int) -> list[str]:
        return [leftPad] * count + words + [rightPad] * count

    def n_grams(words: list[str]) -> list[str]:
        found = []
        for width in nGramWidths:
            line = padded(words, width - 1 if padWidth < 0 else min(padWidth, width - 1))
            found += [line[start : start + width] for start in range(len(line) - width + 1)]
        if preserveShortSequences and words and not found:
            found = [padded(words, padWidth)]
        return [separator.join(parts) for parts in found]

    # With no words at all, TensorFlow doesn't even make the n-grams of pure padding.
    ends = pairwise(dataSplits)
    rows = [n_grams(data[start:end].tolist()) if data.size else [] for start, end in ends]
    return [_tensor(gram for row in rows for gram in row), splits_of([len(row) for row in rows])]


def _split_calls(draw: Draw) -> Call:
    delimiter = np.array(draw.pick(" ", " ", ",", "", ", ", "ab.", "é"), dtype=object)
    inputs = {
        "input": draw.tensor(draw.sizes(1, limit=70), _PHRASES),
        "delimiter": Tensor("string", (), delimiter),
    }
    return Call(inputs, {"skipEmpty": draw.flag()})


@_of_text("StringSplit", _split_calls, differs=INT32_INDICES, traits=_text_traits)
def string_split(input: Array, delimiter: Array, *, skipEmpty: bool = True) -> list[Array]:
    require(input.ndim == 1, "inputs.input: must be a vector")
    require(
        delimiter.shape == () and delimiter.dtype == object, "inputs.delimiter: must be a string"
    )
    cuts = to_bytes(delimiter.item())  # any one of its bytes ends a token

    def tokens(text: bytes) -> list[bytes]:
        if not cuts or not text:
            return [bytes([byte]) for byte in text]
        return [t for t in re.split(b"[%s]" % re.escape(cuts), text) if t or not skipEmpty]

    rows = [tokens(to_bytes(text)) for text in input]
    require_shape((sum(map(len, rows)), 2))
    places = [(row, column) for row, found in enumerate(rows) for column in range(len(found))]
    return [
        np.array(places, np.int32).reshape(-1, 2),
        _tensor(to_text(token) for found in rows for token in found),
        np.array([len(rows), max(map(len, rows), default=0)], np.int32),
    ]


# Around the lengths at which the hash changes its method.
_KEYS = _texts(*range(10), 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 127, 128, 129, 200)


def _hash_calls(draw: Draw) -> Call:
    buckets = draw.pick(1, 2, 3, 10, 256, 1000, 65_537, 2**24 + 1, 2**31 - 1)
    return Call({"input": draw.tensor(draw.shape(limit=33), _KEYS)}, {"numBuckets": buckets})


@_of_text(
    "StringToHashBucketFast",
    _hash_calls,
    stretches=False,
    differs=INT32_INDICES,
    traits=_text_traits,
)
def string_to_hash_bucket(input: Array, *, numBuckets: int) -> Array:
    require(0 < numBuckets <= 2**31, "attrs.numBuckets: must be from 1 to 2^31")
    buckets = [fingerprint64(to_bytes(text)) % numBuckets for text in input.flat]
    return np.array(buckets, np.int32).reshape(input.shape)
