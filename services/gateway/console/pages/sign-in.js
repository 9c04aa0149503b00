import { describe, form } from "../actions.js";
import { endKey, request, send } from "../api.js";
import { card, code, heading, input, note } from "../dom.js";
import { linkKey, session } from "../session.js";
import { h } from "../view.js";

/**
 * Exchanges the code in the address for a key.
 * @returns {Promise<string | undefined>} Why that failed.
 */
export async function redeemLink() {
  const given = location.hash.slice("#code=".length);
  history.replaceState(null, "", "#/");
  try {
    const [{ key }, replaced] = [await send("POST", "/v1/sign-in", { code: given }), linkKey()];
    session.begin(key, true);
    if (replaced) void endKey(replaced);
  } catch (error) {
    return (session.farewell = describe(error));
  }
}

/** @param {Record<string, string>} values */
async function signIn({ key }) {
  if (!/^[\x21-\x7e]+$/.test(key)) throw new Error("A key has no spaces or special characters. Copy it again.");
  await request("/v1/me", {}, key).catch((cause) => Promise.reject(new Error(describe(cause))));
  session.begin(key, false);
  dispatchEvent(new Event("hashchange"));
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
    session.farewell && note("wait", session.farewell),
    card(null, form("Sign in", signIn, key, advice)),
  );
}
