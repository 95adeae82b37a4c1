"""A script for the simulator that follows the prompts of the probe and of the live contract, as a model would."""

import re

from toolshift.testing import Use

# A search exchange that toolshift wrote is no step of the model's own.
LOADERS = ("available_tools", "tool_search")


def obedient(view):
    """It knows only what the request shows: tools by their definitions, and the room from its instructions."""
    asked = view.last_user_text.rpartition("\n\n")[2]
    wanted = re.findall(r"[Ff]irst call (\w+)", asked) + re.findall(r"[Cc]all the tool (\w+)", asked)
    wanted += ["get_weather"] * ("weather" in asked)
    if view.results:
        wanted = wanted[-1:] if view.results[-1].name in (*wanted[:-1], *LOADERS) else []
    if wanted and (tool := view.find(wanted[0])):
        return Use(wanted[0], dict.fromkeys(tool.parameters.get("required", ()), "Lisbon"))
    if "Which room" in asked:
        known = re.search(r"is in room (\d+)", " ".join(view.instructions))
        return known[1] if known else "I do not know."
    return "OK."
