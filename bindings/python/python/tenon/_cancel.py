"""Stopping a run from another thread."""

from tenon import _native


class Cancel(_native.Cancel):
    """A switch that stops the runs that it is given to, in the middle of a kernel too."""

    def cancel(self) -> None:
        """Has those runs raise `Cancelled`, and the ones that start later too."""
        super().cancel()

    def reset(self) -> None:
        """Turns the switch off again."""
        super().reset()

    def is_on(self) -> bool:
        """Whether the switch is on."""
        return super().is_on()
