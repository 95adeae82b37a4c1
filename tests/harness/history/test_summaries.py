"""A summary stands only while it helps. The history behind it is whole, and comes back when it does not."""

import pytest

from toolshift import Conversation, Fallback, RequestRejected
from toolshift.testing import Fail, Simulator, Turn

pytestmark = pytest.mark.filterwarnings("ignore:The conversation moves")

LARGE, SMALL = "anthropic:claude-opus-5", "openai:gpt-5.6-sol"
DETAIL = "The code is 4711."


class Outage:
    """A conversation of about 40,000 tokens on a large model, whose fallback has a window of 32,000."""

    def __init__(self, large=(), small=SMALL, first=LARGE, **options):
        self.sim, self.is_down, self.large_limit = Simulator(self._respond), False, None
        self.first, self.small = first, small
        fallback = self.sim.route(small, overrides={"context_window": 32_000})
        self.route = Fallback([self.sim.route(first, overrides=dict(large)), fallback])
        self.chat = Conversation(self.route, clock=self.sim.clock, keep_warm="never", on_cache_break="raise", **options)
        for _ in range(4):
            self.say_much()

    def say_much(self):
        return self.chat.send(f"{'log ' * 5_000}{DETAIL}{' log' * 5_000}")

    def _respond(self, view):
        is_large = self.first.endswith(self.sim.requests[-1].body["model"])
        if is_large and self.is_down:
            return Fail(529)
        if is_large and self.large_limit and len(" ".join(view.texts)) > self.large_limit:
            return Fail(413, "request_too_large")
        return "They sent logs." if "Summarise" in view.last_user_text else "OK."

    def pass_through(self):
        self.is_down = True
        assert self.chat.send("Are you there?").steps[-1].route == self.small
        assert "They sent logs." in self.prompt
        self.is_down = False
        self.sim.advance(100_000)

    @property
    def prompt(self):
        return " ".join(self.sim.requests[-1].view.texts)

    @property
    def summaries(self):
        return sum(step.purpose == "compaction" for step in self.chat.steps)


def test_the_first_choice_gets_the_whole_history_back_after_an_outage():
    outage = Outage()
    outage.pass_through()
    chat = outage.chat
    restored = Conversation.from_json(chat.to_json(), route=outage.route, clock=outage.sim.clock)
    for branch in (chat.fork(), restored, chat):
        preview = branch.preview("What was the code?")
        assert branch.send("What was the code?").steps[-1].route == LARGE
        assert outage.sim.requests[-1].body == preview.body
        assert outage.prompt.count(DETAIL) == 4 and "They sent logs." not in outage.prompt
    assert chat.send("Thanks.").steps[-1].usage.cache_read > 30_000


def test_one_summary_lasts_for_a_whole_outage():
    outage = Outage()
    outage.pass_through()
    outage.pass_through()
    assert outage.summaries == 1


@pytest.mark.parametrize("is_window_known", [True, False])
def test_the_summary_stays_if_the_history_has_outgrown_the_first_choice(is_window_known):
    outage = Outage({"context_window": 60_000}) if is_window_known else Outage()
    outage.is_down, outage.large_limit = True, None if is_window_known else 200_000
    outage.say_much()
    outage.say_much()
    outage.pass_through()
    summaries = outage.summaries
    assert outage.chat.send("Back?").steps[-1].route == LARGE
    assert "They sent logs." in outage.prompt and outage.summaries == summaries

    sent = len(outage.sim.requests)
    assert outage.chat.send("Still there?").steps[-1].usage.cache_read
    assert len(outage.sim.requests) == sent + 1


def test_the_summary_stays_if_the_history_has_outgrown_the_threshold():
    outage = Outage(compact_at=55_000)
    outage.is_down = True
    outage.say_much()
    outage.say_much()
    outage.pass_through()
    step = outage.chat.send("Back?").steps[-1]
    assert step.route == LARGE and step.usage.prompt < 32_000


def test_the_threshold_holds_after_the_history_has_come_back():
    outage = Outage(compact_at=45_000)
    outage.pass_through()
    assert outage.chat.send("Back?").steps[-1].usage.prompt > 40_000
    assert outage.chat.send("log " * 7_000).steps[-1].usage.prompt < 45_000


@pytest.mark.parametrize("is_edit", [False, True])
def test_a_fork_does_not_go_on_under_a_summary_that_was_dropped(is_edit):
    outage = Outage(first=SMALL, small="anthropic:claude-opus-5-5")
    outage.pass_through()
    outage.chat.send("Back?")
    outage.chat = outage.chat.fork(before=outage.chat.messages[-2] if is_edit else None)
    outage.pass_through()
    assert not [request.error for request in outage.sim.requests if request.status == 400]


def test_a_summary_that_was_asked_for_during_an_outage_stays():
    outage = Outage()
    outage.pass_through()
    outage.is_down = True
    outage.chat.compact()
    outage.is_down = False
    assert outage.chat.send("Back?").steps[-1].route == LARGE
    assert DETAIL not in outage.prompt


def with_bad_summary(objection):
    sim = Simulator(lambda view: objection if "awful" in " ".join(view.texts) else "OK.")
    chat = Conversation(sim.route(LARGE), clock=sim.clock, on_cache_break="raise")
    chat.send(DETAIL)
    sim.queue("An awful summary.")
    chat.compact()
    return sim, chat


def test_a_summary_that_the_model_refuses_to_read_is_dropped():
    sim, chat = with_bad_summary(Turn(stop="refusal"))
    assert chat.send("First?").stop == chat.send("Second?").stop == "refusal"
    assert chat.send("Third?").stop == "end"
    assert DETAIL in sim.requests[-1].view.texts


def test_a_summary_that_the_provider_rejects_is_dropped():
    sim, chat = with_bad_summary(Fail(400, "The prompt was flagged."))
    with pytest.raises(RequestRejected):
        chat.send("First?")
    with pytest.warns(match="goes on without its summary"):
        assert chat.send("Second?").stop == "end"
    assert chat.send("Third?").stop == "end"
    assert DETAIL in sim.requests[-1].view.texts
