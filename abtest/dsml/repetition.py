"""Find an exactly periodic stretch, in linear time."""

from bisect import bisect_left

SHORTEST_LOOP = 400
FEWEST_PERIODS = 10

# (longest period, stride). Any loop whose period is in a tier is long enough to hold one of the tier's
# anchors and two longest periods after it. There, the text's next occurrence is one period away.
_TIERS = ((40, 320), (80, 250), (200, 410), (400, 1210))


def find_loop(raw: str, start: int, end: int) -> tuple[int, int] | None:
    """The offset and period of a loop inside raw[start:end]."""
    if end - start < SHORTEST_LOOP:
        return None
    for longest, stride in _TIERS:
        for anchor in range(start, end - longest, stride):
            again = raw.find(raw[anchor : anchor + longest], anchor + 1, min(anchor + 2 * longest, end))
            if again < 0:
                continue
            period = again - anchor
            needed = max(SHORTEST_LOOP, FEWEST_PERIODS * period)
            first = _periodic_from(raw, anchor, period, max(start, anchor - needed))
            last = first + needed
            if last <= end and raw[first : last - period] == raw[first + period : last]:
                return first, period
    return None


def _periodic_from(raw: str, anchor: int, period: int, earliest: int) -> int:
    return earliest + bisect_left(
        range(earliest, anchor), True, key=lambda at: raw[at:anchor] == raw[at + period : anchor + period]
    )
