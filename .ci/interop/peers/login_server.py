"""An MCP server that is its own OAuth provider, on the official Python SDK, 1.x or 2.x.

The SDK checks every request. This file only stores what it is given, agrees to every login, and
notes grants and revocations in `grants.log`.
"""

import os
import secrets
import time
from importlib.metadata import version

from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

PORT = int(os.environ["PORT"])
ORIGIN = f"http://127.0.0.1:{PORT}"


def note(event):
    with open("grants.log", "a") as log:
        print(event, file=log)


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, scopes=params.scopes or [], expires_at=time.time() + 600,
            **params.model_dump(
                include={"code_challenge", "redirect_uri", "redirect_uri_provided_explicitly", "resource"}
            ),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        note("code")
        return self.issue(client, self.codes.pop(code.code).scopes)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        note("refresh")
        del self.refresh[token.token]
        return self.issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        note("revoke")

    def issue(self, client, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": scopes}
        self.access[access] = AccessToken(token=access, resource=f"{ORIGIN}/mcp", **owner)
        self.refresh[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


provider = Provider()
settings = {
    "auth_server_provider": provider,
    "auth": AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/mcp",
        required_scopes=os.environ["REQUIRED_SCOPES"].split(),
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    ),
}
address = {"host": "127.0.0.1", "port": PORT}
if version("mcp").startswith("1."):
    from mcp.server.fastmcp import FastMCP

    server, run_options = FastMCP("login", **settings, **address), {}
else:
    from mcp.server.mcpserver import MCPServer

    server, run_options = MCPServer("login", **settings), address


@server.tool()
def hello() -> dict:
    return {"greeting": "hello"}


@server.custom_route("/expire", methods=["GET"])
async def expire(request):
    provider.access.clear()
    return Response()


server.run("streamable-http", **run_options)
