"""Logging in at the OAuth provider of the official Python SDK."""

import sys
from urllib.request import urlopen

from rig import STEPGRAPH, Case, python

BROWSER = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()"


class Login:
    sdk: str
    required_scopes = ""

    def test_a_login_is_used_renewed_and_revoked(self):
        (self.dir / "browser.py").write_text(BROWSER)
        self.env |= {"BROWSER": f"{sys.executable} browser.py", "REQUIRED_SCOPES": self.required_scopes}
        url = self.listen(python(self.sdk, "login_server.py"))["url"]
        call = [STEPGRAPH, "call", url, "hello"]
        self.assertIn("stepgraph login", self.finish(call, exits=4).stderr)

        self.finish([STEPGRAPH, "login", url])
        self.assertIn("greeting", self.finish(call).stdout)
        urlopen(url.replace("/mcp", "/expire")).close()
        self.assertIn("greeting", self.finish(call).stdout)

        self.assertEqual(self.finish([STEPGRAPH, "logout", url]).stderr, "Logged out\n")
        self.assertEqual(self.read("grants.log").split(), ["code", "refresh", "revoke"])
        self.finish(call, exits=4)


class Sdk1(Login, Case):
    sdk = "python-sdk-1"


class Sdk1WithRequiredScopes(Sdk1):
    required_scopes = "jobs:read jobs:write"


class Sdk2(Login, Case):
    sdk = "python-sdk-2"


class Sdk2WithRequiredScopes(Sdk2):
    required_scopes = "jobs:read jobs:write"
