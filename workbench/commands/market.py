"""The verbs feed and vwap."""

from typing import Any

import click

from workbench import market
from workbench.api import Workbench
from workbench.commands.invocation import get_invocation, omit_unset, pass_workbench

tz_option = click.option("--tz", default="UTC", help="The zone of windows, and of bare times.")
trades_option = click.option("--trades", help="Another model or DATABASE.TABLE of trades.")


@click.group()
def feed_group() -> None:
    """Bring trades in: from a recording, a simulator or Coinbase."""


@feed_group.command("replay")
@click.argument("file")
@click.option("--skip-bad", is_flag=True, help="Load the rest when some lines are broken.")
@click.option(
    "--side", type=click.Choice(["maker", "taker"]), help="Whose side a row with no type gives."
)
@click.option("--encoding", help="The file's encoding, such as utf-16.")
@click.option("--sheet", help="The sheet of a workbook that has several.")
@pass_workbench
def replay_recording(wb: Workbench, /, file: str, skip_bad: bool, **flags: Any) -> object:
    """Load a recording: JSON lines, a JSON array, CSV, Parquet, Feather or .xlsx."""
    return market.replay(wb, file, skip_bad, **omit_unset(flags))


@feed_group.command("simulate")
@click.argument("products", nargs=-1)
@click.option("--trades", type=int, help="How many. 100,000, or no end with --rate.")
@click.option("--seed", type=int, default=0)
@click.option("--start", help="Time of the first trade. Default: after the last simulated one.")
@click.option("--span", help="Time that the trades cover, such as 7d.")
@click.option("--rate", type=float, help="Trades a second, in real time and in the background.")
@pass_workbench
def simulate_trades(wb: Workbench, /, **flags: Any) -> object:
    """Make simulated trades. They go to `embedded` unless this call has --target."""
    # In a notebook, the Workbench also carries the flags that were given to `open`.
    return market.simulate(wb, target=get_invocation().options.target, **flags)


@feed_group.command("live")
@click.argument("products", nargs=-1, required=True)
@click.option("--url", help="The WebSocket feed. Default: Coinbase Exchange's.")
@click.option("--rest-url", help="Where missed trades are fetched.")
@click.option("--max-gap", help="How far back to fill a gap. Default: 1h.")
@click.option("--silence", help="Idle time before reconnecting. Default: 10s.")
@pass_workbench
def start_live_feed(wb: Workbench, /, **flags: Any) -> object:
    """Store Coinbase's trades as they happen, in the background."""
    return market.live(wb, **omit_unset(flags))


@feed_group.command("backfill")
@click.argument("products", nargs=-1, required=True)
@click.option("--since", required=True, help="A time in UTC, or how long ago, such as 2h.")
@click.option("--url", help="The REST interface. Default: Coinbase Exchange's.")
@pass_workbench
def backfill_trades(wb: Workbench, /, **flags: Any) -> object:
    """Fetch past trades from Coinbase."""
    return market.backfill(wb, **omit_unset(flags))


@feed_group.command("stop")
@click.option("--everywhere", is_flag=True, help="On a server, stop other processes' feeds too.")
@pass_workbench
def stop_feeds(wb: Workbench, everywhere: bool) -> object:
    """Stop the project's feeds, once they have stored what they hold."""
    return market.stop(wb, everywhere)


@click.command()
@click.argument("products", nargs=-1, metavar="[PRODUCT]...")
@click.option("--every", default="5m", help="15s, 5m, 4h, 1d, 1w, 1mo and so on.")
@click.option("--start", help="The first time to include, such as '2025-03-09 14:30'.")
@click.option("--end", help="The first time to leave out.")
@tz_option
@click.option("--anchor", help="Accumulate from this time, or from each midnight with `day`.")
@click.option("--rolling", help="Trail over this long, a whole number of windows.")
@click.option("--bands", is_flag=True, help="Add the volume-weighted standard deviation.")
@click.option("--fill", is_flag=True, help="Add the windows that had no trade.")
@trades_option
@pass_workbench
def compute_vwap(wb: Workbench, /, products: tuple[str, ...], **options: Any) -> object:
    """Compute VWAP for each window, or with `--every all` for the whole range."""
    return market.vwap(wb, products or None, **options)
