"""Views of a feed, and of the counts of a finished load of trades."""

from workbench.market.feeds.runner import Feed, Stopped
from workbench.market.feeds.store import Counts
from workbench.render import render_text
from workbench.wording import format_count

render_text.register(Feed, lambda feed: str(feed.status()))
render_text.register(Stopped, lambda feeds: "\n".join(map(str, feeds)) or "No feed was stopped.")


@render_text.register
def _render_counts(counts: Counts) -> str:
    return (
        f"Loaded {format_count(counts.loaded, 'trade')} into {counts.target}; "
        f"{format_count(counts.duplicates, 'duplicate')}, {counts.skipped:,} skipped. {counts.note}"
    ).rstrip()
