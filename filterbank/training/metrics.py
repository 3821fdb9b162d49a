"""How a task names the figures that it reports."""

from typing import NamedTuple


class Metric(NamedTuple):
    """How one of the keys that a task's ``describe`` returns is shown.

    Attributes:
        label: Its name in the printed summary and the report.
        unit: Follows the value. With ``"%"``, a value from 0 to 1 is shown as a percentage.
        of_data: It describes the data, and training does not move it, so it is not compared before and after.

    >>> Metric("SNR", "dB").show(3.14159), Metric("accuracy", "%").show(0.5), Metric("error").show(0.012345)
    ('3.14 dB', '50.0%', '0.01235')
    """

    label: str
    unit: str = ""
    of_data: bool = False

    def show(self, value: float) -> str:
        if self.unit == "%":
            return f"{value:.1%}"
        return f"{value:.2f} {self.unit}" if self.unit == "dB" else f"{value:.4g} {self.unit}".rstrip()

    @property
    def heading(self) -> str:
        """For an axis or a column that holds the values as they are."""
        title = self.label[:1].upper() + self.label[1:]
        return title if self.unit in ("", "%") else f"{title} ({self.unit})"
