"""The result of a check."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    """Level "fail" prevents fixes or makes them wrong. Level "warn" makes them slower or less accurate."""

    level: Level
    subject: str
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.level.upper():5}{self.subject}: {self.message}" + (
            f"\n     Fix: {self.remedy}" if self.remedy else ""
        )
