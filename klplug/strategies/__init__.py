"""The `Strategy` base class and the `strategy` factory."""

from klplug.strategies.base import Strategy, strategy

__all__ = ["Strategy", "strategy"]
