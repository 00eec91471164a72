"""The released commit's own envelopes and scenarios, with today's binary."""

from rig import RELEASED_SOURCE, TODAY, Case

EXAMPLES = RELEASED_SOURCE / "examples"


class Examples(Case):
    def test_envelopes_pass_check(self):
        self.execute(TODAY, "check", *EXAMPLES.glob("*.json"), *EXAMPLES.glob("*.jsonc"))

    def test_scenarios_pass(self):
        self.execute(TODAY, "test", EXAMPLES)
