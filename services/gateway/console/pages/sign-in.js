import { ApiError, request, send, session } from "../api.js";
import { card, code, failure, form, h, heading, input, reload } from "../dom.js";

/**
 * Why the link that the page was opened with did not work.
 * @type {unknown}
 */
let refusal = null;

/** Exchanges the code in the address for a key. A used link does no harm to someone who is signed in. */
export async function redeemLink() {
  const given = location.hash.slice("#code=".length);
  history.replaceState(null, "", "#/runs");
  try {
    session.begin((await send("POST", "/v1/sign-in", { code: given })).key, true);
  } catch (error) {
    refusal = session.key() ? null : error;
  }
}

/** @param {Record<string, string>} values */
async function signIn({ key }) {
  if (!/^[\x21-\x7e]+$/.test(key)) throw new Error("A key has no spaces or special characters. Copy it again.");
  await request("/v1/runs?limit=1", {}, key).catch((error) => {
    // An approver's key need not be able to list runs.
    if (!(error instanceof ApiError && error.status === 403)) throw error;
    location.hash = "#/inbox";
  });
  session.begin(key, false);
  refusal = null;
  reload();
}

/** @returns {Child} */
export function signInPage() {
  const key = input("API key or JWT", "key", {
    type: "password",
    required: true,
    autofocus: true,
    placeholder: "praxa_sk_…",
  });
  const advice = h("p", "muted", "It stays in this tab. Or open the link that ", code("praxa console"), " prints.");
  return h(
    "div",
    "sign-in stack",
    h("img", { src: "/console/icon.svg", alt: "" }),
    heading("Sign in"),
    refusal != null && failure(refusal),
    card(null, form("Sign in", signIn, key, advice)),
  );
}
