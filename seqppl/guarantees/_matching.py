"""The most events that alarms can match one to one, as the alarms arrive in any order."""

from bisect import bisect_left, bisect_right


class Matching:
    """`events` are sorted steps, and an alarm may match one that is within `tolerance` of it."""

    def __init__(self, events: list[int], tolerance: int) -> None:
        self._events, self._tolerance = events, tolerance
        self._alarm_of: dict[int, int] = {}
        self._stuck: set[int] = set()  # Events whose alarms can never make way, whatever is added.

    def add(self, alarm: int) -> bool:
        """Whether one more event is matched now, if need be by passing earlier alarms along."""
        reached_from: dict[int, int | None] = {}
        queue: list[int | None] = [None]  # Events whose alarms could move; None is the new alarm.
        for origin in queue:
            for event in self._near(alarm if origin is None else self._alarm_of[origin]):
                if event in reached_from or event in self._stuck:
                    continue
                reached_from[event] = origin
                if event not in self._alarm_of:
                    while (previous := reached_from[event]) is not None:
                        self._alarm_of[event], event = self._alarm_of[previous], previous
                    self._alarm_of[event] = alarm
                    return True
                queue.append(event)
        self._stuck.update(reached_from)
        return False

    def _near(self, alarm: int) -> range:
        first = bisect_left(self._events, alarm - self._tolerance)
        return range(first, bisect_right(self._events, alarm + self._tolerance))
