"""Trades in, VWAP out: the only part of the workbench that knows about trading."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.market.analysis.slippage import slippage
    from workbench.market.analysis.vwap import vwap
    from workbench.market.feeds.history import backfill
    from workbench.market.feeds.recordings import replay
    from workbench.market.feeds.runner import stop
    from workbench.market.feeds.simulator import simulate
    from workbench.market.feeds.websocket import live

__all__ = ["backfill", "live", "replay", "simulate", "slippage", "stop", "vwap"]

# Each is imported when first used, so that none waits for another's libraries.
_MODULES = {
    "backfill": "feeds.history",
    "live": "feeds.websocket",
    "replay": "feeds.recordings",
    "simulate": "feeds.simulator",
    "slippage": "analysis.slippage",
    "stop": "feeds.runner",
    "vwap": "analysis.vwap",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
