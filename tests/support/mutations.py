"""Hypothesis strategies that damage real JSON, which reaches far deeper than random JSON does."""

import copy
import os

from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "60"))

ODD_VALUES = [None, True, 0, -1, 2**70, 1.5, "", "x", "\ud800", "#", "*", [], [None], [[]], [{}], {}, {"type": "text"}]


def paths(value, prefix=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*prefix, key)
        yield from paths(child, (*prefix, key))


def at(value, path):
    for key in path:
        value = value[key]
    return value


@st.composite
def damaged(draw, original):
    """The value with up to three of its parts replaced, dropped, doubled or swapped for another part."""
    value = copy.deepcopy(original)
    pick = draw(st.randoms(use_true_random=False))
    for _ in range(pick.randint(1, 3)):
        if not (found := list(paths(value))):
            break
        *path, key = pick.choice(found)
        holder, action = at(value, path), pick.random()
        if action < 0.25:
            del holder[key]
        elif action < 0.35 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(pick.choice(ODD_VALUES) if action < 0.8 else at(value, pick.choice(found)))
    return value
