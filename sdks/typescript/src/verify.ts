// Checking webhooks and receipts. Neither needs the gateway.

import { isDeepStrictEqual } from "node:util";
import { compactVerify, createLocalJWKSet, type JSONWebKeySet } from "jose";
import { Webhook } from "standardwebhooks";
import { NotVerified } from "./errors.js";
import type { Api } from "./transport.js";

/** Give it the body exactly as it came. Returns the delivery. */
export function verifyWebhook(
  secret: string,
  body: string | Buffer,
  headers: Headers | Record<string, string | string[] | undefined>,
): Api["WebhookPayload"] {
  try {
    const named = headers instanceof Headers ? Object.fromEntries(headers as unknown as Iterable<string[]>) : headers;
    return new Webhook(secret).verify(body, named) as Api["WebhookPayload"];
  } catch (cause) {
    throw new NotVerified(`The webhook's signature does not hold: ${cause}`, { cause });
  }
}

/** `keys` is the gateway's /.well-known/jwks.json. Returns what was signed. */
export async function verifyReceipt(
  signed: Api["SignedReceipt"],
  keys: JSONWebKeySet,
): Promise<Record<string, unknown>> {
  let receipt;
  try {
    const { payload } = await compactVerify(signed.jws, createLocalJWKSet(keys), { algorithms: ["EdDSA"] });
    receipt = JSON.parse(new TextDecoder().decode(payload));
  } catch (cause) {
    throw new NotVerified(`The receipt's signature does not hold: ${cause}`, { cause });
  }
  if (!isDeepStrictEqual(receipt, signed.receipt))
    throw new NotVerified("The readable receipt is not what was signed.");
  return receipt;
}
