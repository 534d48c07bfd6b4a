// Runs the OpenID provider `oidc-provider` on loopback, for the tests of single sign-on.
//
// The arguments are its port and the console's callback. It makes a new signing key at each start, and
// signs in whoever types a name. A name that ends in "@acme" is in the group "acme".
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(new URL("../../../../../target/browser/", import.meta.url));
const { Provider } = await import(pathToFileURL(installed.resolve("oidc-provider")));

const [port, callback] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(`http://localhost:${port}`, {
  clients: [
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris: [callback] },
    { client_id: "confidential", client_secret: "a secret: 100%+", redirect_uris: [callback] },
    { client_id: "erp", client_secret: "erp", grant_types: ["client_credentials"], response_types: [] },
  ],
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  claims: { openid: ["sub"], groups: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, groups: sub.split("@").slice(1) }),
  }),
  features: {
    // The provider's own pages load fonts from another host.
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
    },
  },
});

async function signIn(request, response) {
  const accountId = new URL(request.url, provider.issuer).searchParams.get("name");
  if (!accountId) {
    response.setHeader("Content-Type", "text/html");
    return response.end("<form><label>Name <input name=name></label></form>");
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) => {
  const handle = request.url.startsWith("/interaction/") ? signIn : serve;
  return handle(request, response);
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
