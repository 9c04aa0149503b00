"""An MCP server behind the official SDK's authorization server. Usage: oauth_server.py PORT

A refresh token works once, and its second use ends the account's tokens. /test/ lets a test play the person and the clock.
"""

import asyncio
import secrets
import sys
import time

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp_types import ToolAnnotations
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

ORIGIN = f"http://127.0.0.1:{sys.argv[1]}"
clients, begun, codes, access, refresh, spent = {}, {}, {}, {}, {}, {}
seen = {"refreshes": 0, "reuses": 0, "lifetime": 3600, "written": [], "tokens": [], "clients": []}


def forget(subject, client_id=None):
    for tokens in (access, refresh):
        for token in [
            token for token, each in tokens.items() if each.subject == subject and client_id in (None, each.client_id)
        ]:
            del tokens[token]


def issue(grant):
    members = {name: getattr(grant, name) for name in ("client_id", "scopes", "resource", "subject")}
    new, renewal = secrets.token_hex(16), secrets.token_hex(16)
    access[new] = AccessToken(token=new, expires_at=int(time.time()) + seen["lifetime"] + 1, **members)
    refresh[renewal] = RefreshToken(token=renewal, **members)
    seen["tokens"] += [new, renewal]
    return OAuthToken(
        access_token=new, refresh_token=renewal, expires_in=seen["lifetime"], scope=" ".join(grant.scopes)
    )


class Provider:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client):
        clients[client.client_id] = client

    async def authorize(self, client, params):
        seen["clients"].append(client.client_id)
        begun[params.state] = (client, params)
        return f"{ORIGIN}/test/consent?state={params.state}"

    async def load_authorization_code(self, client, code):
        return codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return issue(code)

    async def load_refresh_token(self, client, token):
        if token in spent:
            seen["reuses"] += 1
            forget(spent[token])
        elif token in refresh:
            spent[token] = refresh[token].subject
        return refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        seen["refreshes"] += 1
        await asyncio.sleep(1)
        return issue(token)

    async def load_access_token(self, token):
        return access.get(token)

    async def revoke_token(self, token):
        forget(token.subject, token.client_id)


settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=f"{ORIGIN}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("notes", auth_server_provider=Provider(), auth=settings, log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def whoami() -> str:
    return get_access_token().subject


@server.tool()
def write_note() -> str:
    seen["written"].append(get_access_token().subject)
    return "Written."


@server.custom_route("/test/{what}", ["GET"])
async def play(request):
    what, query = request.path_params["what"], request.query_params
    if what == "consent" and "account" not in query:
        state = f"<input type=hidden name=state value={query['state']}>"
        return HTMLResponse(f"<form>{state}<label>Account <input name=account></label></form>")
    if what == "consent":
        client, params = begun.pop(query["state"])
        members = params.model_dump(exclude={"state"}) | {"client_id": client.client_id, "subject": query["account"]}
        code = AuthorizationCode(code=secrets.token_hex(16), expires_at=time.time() + 300, **members)
        codes[code.code] = code
        return RedirectResponse(construct_redirect_uri(str(params.redirect_uri), code=code.code, state=params.state))
    if what == "expire":
        access.clear()
    elif what == "revoke":
        forget(query["account"])
    elif what == "lifetime":
        seen["lifetime"] = int(query["seconds"])
    elif what == "client":
        given = {"client_secret": "s3cret+/", "token_endpoint_auth_method": "client_secret_post", "scope": "notes"}
        clients["given"] = OAuthClientInformationFull(client_id="given", redirect_uris=[query["uri"]], **given)
    return JSONResponse(seen | {"live": sorted({token.subject for token in [*access.values(), *refresh.values()]})})


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
