// Verifies the worker's signed receipts: in-toto statements in DSSE envelopes.

import { createPublicKey, verify } from "node:crypto";

import { canonical, digest, sha256 } from "./canonical.js";
import { ReceiptError } from "./errors.js";
import type { Asset, DesktopReceipt, Key, Outcome, OutputFile, Receipt, Result } from "./interface.js";

const PAYLOAD_TYPE = "application/vnd.in-toto+json";
const PREDICATE_TYPE = "urn:stillmade:worker:receipt:1";

/** Public keys that the host has pinned: as `stillmadectl receipt key` prints them, or from `listKeys`. */
export type Keys = string | readonly Key[];

/** docs/receipts.md has the other fields. */
export interface Predicate {
  execution: string;
  requestId: string | null;
  project: string | null;
  claim: string;
  outcome: Outcome;
  package: string | null;
  inputs: string;
  outputs: string;
  files: OutputFile[];
  assets: Asset[];
  desktopReceipt?: DesktopReceipt | null;
  [field: string]: unknown;
}

/** A failed job's receipt verifies too, so read `outcome`. `digest` is what other receipts call this one. */
export function verifyReceipt(receipt: Receipt, keys: Keys): { predicate: Predicate; digest: string } {
  if (
    receipt?.payloadType !== PAYLOAD_TYPE ||
    typeof receipt.payload !== "string" ||
    !Array.isArray(receipt.signatures)
  ) {
    throw new ReceiptError("it is not a receipt of a worker");
  }
  const text = typeof keys === "string" ? keys : keys.map((it) => it.publicKey).join("\n");
  const pinned = (text.match(/-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----/g) ?? []).map((it) =>
    createPublicKey(it),
  );
  const payload = Buffer.from(receipt.payload, "base64");
  const signed = Buffer.concat([
    Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `),
    payload,
  ]);

  const verdicts = pinned.flatMap((key) => {
    const id = sha256(key.export({ type: "spki", format: "der" }));
    return receipt.signatures
      .filter((it) => it?.keyid === id)
      .map((it) => verify(null, signed, key, Buffer.from(String(it.sig), "base64")));
  });
  if (!verdicts.includes(true)) {
    throw new ReceiptError(
      verdicts.length
        ? "its signature does not match; it was changed after signing"
        : "it is not signed by a pinned key",
    );
  }
  const { predicateType, predicate } = JSON.parse(payload.toString());
  if (predicateType !== PREDICATE_TYPE) {
    throw new ReceiptError(`its predicate is ${JSON.stringify(predicateType)}`);
  }
  return { predicate, digest: sha256(payload) };
}

/** Also checks that the result is the one that its receipt attests. */
export function verifyResult(
  result: Result & { execution?: string },
  keys: Keys,
): { predicate: Predicate; digest: string } {
  const verified = verifyReceipt(result.receipt, keys);
  const { execution, outcome, outputs, files, assets, desktopReceipt } = verified.predicate;
  // An older receipt lacks the fields that came later, and the worker gives those as null.
  const known = (asset: Asset) =>
    Object.entries(asset)
      .filter(([, fact]) => fact !== null)
      .sort();
  const pairs = {
    execution: [execution, result.execution ?? execution],
    outcome: [outcome, result.outcome],
    outputs: [outputs, digest(result.outputs)],
    files: [files, result.files],
    assets: [assets.map(known), result.assets.map(known)],
    desktopReceipt: [desktopReceipt ?? null, result.desktopReceipt ?? null],
  };
  for (const [field, [attested, found]] of Object.entries(pairs)) {
    if (canonical(attested) !== canonical(found)) {
      throw new ReceiptError(`the result's ${field} is not what its receipt attests`);
    }
  }
  return verified;
}
