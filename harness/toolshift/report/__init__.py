"""What the conversations in a store cost and how they went, by experiment arm or one at a time."""

from toolshift.report.summary import Report, summarise
from toolshift.report.timeline import Timeline, timeline_of

__all__ = ["Report", "Timeline", "summarise", "timeline_of"]
