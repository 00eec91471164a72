"""Logins that the released binary stored, and that today's must use, renew and remove."""

import sys

from rig import RELEASED, TODAY, ServerCase

BROWSER = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()"


class Logins(ServerCase):
    def log_in(self, *options, **variables):
        self.server.needs_login = True
        self.env |= variables
        self.execute(RELEASED, "login", self.server.url, *options)
        for name in variables:
            del self.env[name]

    def assert_token_is_used_and_renewed(self, first_grant, next_grant):
        self.execute(TODAY, "tools", self.server.url)
        self.assertEqual(self.server.grants, [first_grant])

        self.server.access_tokens.clear()
        self.execute(TODAY, *self.run_args)
        self.assertEqual(self.server.grants, [first_grant, next_grant])
        self.assert_submitted_once("a")
        self.assert_files("a")

        self.execute(TODAY, "logout", self.server.url)
        self.execute(TODAY, "tools", self.server.url, exits=4)

    def test_browser_login(self):
        (self.dir / "browser.py").write_text(BROWSER)
        self.log_in(BROWSER=f"{sys.executable} {self.dir / 'browser.py'}")
        self.assert_token_is_used_and_renewed("authorization_code", "refresh_token")

    def test_client_credentials(self):
        self.log_in("--client-credentials", "--client-id", "ci", STEPGRAPH_CLIENT_SECRET="ci-secret")
        self.assert_token_is_used_and_renewed("client_credentials", "client_credentials")
