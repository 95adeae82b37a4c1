"""Text that gives a prompt its length."""

_TOPICS = ("the budget", "hiring", "the office move", "the spring launch", "customer feedback", "travel", "training")
_OUTCOMES = ("agreed to wait", "asked for more figures", "approved the plan", "set a new date", "found no problem")


def meeting_notes(weeks: int) -> str:
    """About 18 tokens a week."""
    return "\n".join(
        f"In week {week} the team met to talk about {_TOPICS[week % 7]}, and {_OUTCOMES[week % 5]}."
        for week in range(1, weeks + 1)
    )
