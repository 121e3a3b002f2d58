"""Text replacement rules in SentencePiece's "precompiled charsmap" form, which llama.cpp reads.

SentencePiece's own compiler takes whole characters only, and our rules match single bytes too.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping

HAS_VALUE = 1 << 8
IS_VALUE = 1 << 31
OFFSET_SHIFT = 10


def compile_charsmap(rules: Mapping[bytes, bytes]) -> bytes:
    """Pack rules, of which the longest match wins. No key or value may hold a zero byte.

    The result is the trie's size, the trie, and the replacements, each ended by a zero byte.
    """
    replacements, starts = bytearray(), {}
    for key, replacement in rules.items():
        starts[key] = len(replacements)
        replacements += replacement + b"\0"
    units = _double_array(starts)
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + replacements


def _double_array(values: Mapping[bytes, int]) -> list[int]:
    """A trie in one array: a node's child for byte b sits at base ^ b, and its value at base."""
    children: defaultdict[bytes, set[int]] = defaultdict(set)
    for key in values:
        for length, byte in enumerate(key + b"\0"):
            children[key[:length]].add(byte)

    units = {0: 0}
    position = {b"": 0}
    base = 0
    for prefix, labels in children.items():  # a parent always comes before its children
        base += 1  # two nodes with one base would find each other's children
        while any(base ^ label in units for label in labels):
            base += 1
        units[position[prefix]] |= (position[prefix] ^ base) << OFFSET_SHIFT
        for label in labels - {0}:
            units[base ^ label] = label
            position[prefix + bytes([label])] = base ^ label
        if 0 in labels:
            units[position[prefix]] |= HAS_VALUE
            units[base] = IS_VALUE | values[prefix]
    return [units.get(index, 0) for index in range((base | 0xFF) + 1)]
