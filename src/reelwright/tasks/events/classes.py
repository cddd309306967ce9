"""Tells from the labels which classes exclude each other, which overlap, and which are points."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EventClasses:
    names: tuple[str, ...]
    exclusive: tuple[str, ...]
    """At most one of these holds at a time. Each of the others is found by itself."""
    points: tuple[str, ...] = ()
    """These happen at an instant, and have no length."""

    @property
    def overlapping(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in (*self.exclusive, *self.points))
