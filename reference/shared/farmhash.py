"""FarmHash's Fingerprint64, the hash that TensorFlow puts strings into buckets with.

Sums are left to grow past 64 bits. Whatever brings high bits down masks them first.
"""

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def _word(data: bytes, start: int, size: int = 8) -> int:
    return int.from_bytes(data[start:][:size], "little")


def _turn(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _fold(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _merge(first: int, second: int, factor: int) -> int:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor & _MASK


def _short(data: bytes, factor: int) -> int:
    length = len(data)
    if length >= 8:
        head, tail = _word(data, 0) + _K2, _word(data, -8)
        return _merge(_turn(tail, 37) * factor + head, (_turn(head, 25) + tail) * factor, factor)
    if length >= 4:
        return _merge(length + (_word(data, 0, 4) << 3), _word(data, -4, 4), factor)
    if not data:
        return _K2
    front, back = data[0] + (data[length // 2] << 8), length + (data[-1] << 2)
    return _fold(front * _K2 ^ back * _K0) * _K2 & _MASK


def _medium(data: bytes, factor: int) -> int:
    def stir(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
        mixed = _turn(a + b, 43) + _turn(c, 30) + d
        return mixed, _merge(mixed, a + _turn(b + salt, 18) + c, factor)

    head = _word(data, 0) * (_K1 if len(data) <= 32 else _K2)
    mixed, hashed = stir(
        head, _word(data, 8), _word(data, -8) * factor, _word(data, -16) * _K2, _K2
    )
    if len(data) <= 32:
        return hashed
    third, fourth = (mixed + _word(data, -32)) * factor, (hashed + _word(data, -24)) * factor
    return stir(_word(data, 16) * factor, _word(data, 24), third, fourth, head)[1]


def _absorb(words: list[int], first: int, second: int) -> tuple[int, int]:
    start, total = first + words[0], first + sum(words[:3])
    mixed = _turn(second + start + words[3], 21) + _turn(total, 44)
    return (total + words[3]) & _MASK, (mixed + start) & _MASK


def _long(data: bytes) -> int:
    x, y = 81 * _K2 + _word(data, 0), 81 * _K1 + 113
    z = _fold(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = 0
    factor, weight = _K1, 1
    for start in range(0, len(data), 64):
        if start + 64 >= len(data):  # the last block overlaps the one before it
            start, factor, weight = len(data) - 64, _K1 + ((z & 0xFF) << 1), 9
            w0 += (len(data) - 1) % 64
            v0 += w0
            w0 += v0
        words = [_word(data[start : start + 64], place) for place in range(0, 64, 8)]
        x = _turn(x + y + v0 + words[1], 37) * factor ^ w1 * weight
        y = _turn(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _turn(z + w0, 33) * factor
        v0, v1 = _absorb(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorb(words[4:], z + w1, y + words[2])
        x, z = z, x
    return _merge(_merge(v0, w0, factor) + _fold(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)


def fingerprint64(data: bytes) -> int:
    if len(data) > 64:
        return _long(data)
    return (_short if len(data) <= 16 else _medium)(data, _K2 + 2 * len(data))
