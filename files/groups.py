"""Taking a long stream of rows a bounded amount at a time."""

from collections.abc import Callable, Iterable, Iterator


def in_groups[Item](
    items: Iterable[Item], limit: int, size_of: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Consecutive items, in lists that end as soon as their sizes add up to `limit`."""
    group, size = [], 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= limit:
            yield group
            group, size = [], 0
    if group:
        yield group
