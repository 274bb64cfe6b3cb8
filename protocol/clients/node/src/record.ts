// Holds a retained result to its package, inputs and outputs. Nothing runs.

import { canonical, digest as workersDigest } from "./canonical.js";
import { type DesktopPackage, type Video, desktopInvocation, desktopOutputs, withDefaults } from "./desktop.js";
import { DesktopError } from "./errors.js";
import type { DesktopReceipt, JsonObject, Methods, Receipt } from "./interface.js";
import { type Keys, verifyReceipt } from "./receipt.js";

/** The host's own digest of a JSON value. */
export type Digest = (value: unknown) => string | Promise<string>;

export interface ExecutionRecord {
  outputs?: JsonObject;
  desktopReceipt?: DesktopReceipt | null;
  /** The worker's signed receipt of the job `desktopReceipt.executionId`. */
  workerReceipt?: Receipt;
  /** A skip or a fallback, which proves no native work. */
  skipped?: boolean;
}

export interface RecordOptions {
  /** By default the worker's. */
  digest?: Digest;
  /** Without them only the bindings are checked, and anyone can compute those. */
  keys?: Keys;
  /** The project that the result must belong to. It needs `keys`. */
  project?: string;
  requestId?: string;
  /** Asked whether the document has changed since, which the record cannot show. */
  worker?: Pick<Methods, "getJob">;
}

/** Resolves to whether native work was done, which is false only for a skipped step. */
export async function validateDesktopExecutionRecord(
  pkg: DesktopPackage,
  inputs: JsonObject,
  record: ExecutionRecord,
  options: RecordOptions = {},
): Promise<boolean> {
  const [{ desktopReceipt: receipt, workerReceipt }, outputs] = [record ?? {}, record?.outputs ?? {}];
  if (record?.skipped === true) {
    expect(!receipt && !workerReceipt, "a skipped step has no receipt");
    return false;
  }
  expect(receipt, "a native result needs its desktopReceipt");
  const invocation = desktopInvocation(pkg, inputs);
  const mapped = desktopOutputs(pkg, { asset: outputs[Object.keys(invocation.outputs)[0] as string] });
  expect(canonical(mapped) === canonical(outputs), "the outputs are not those of the mapping");
  const { input } = invocation.arguments;
  const isInput = ({ asset, sha256 }: Video) => asset === input.asset || sha256 === input.sha256;
  expect(!Object.values(mapped).some(isInput), "the output is the input, which is no render");

  const { requestId, executionId } = receipt;
  expect(
    [requestId, executionId].every((it) => it && typeof it === "string"),
    "the receipt names no request or no execution",
  );
  const bind = (digest: Digest) =>
    desktopReceiptOf(pkg, inputs, outputs, { digest, requestId: options.requestId ?? requestId, executionId });
  expectSame(receipt, await bind(options.digest ?? workersDigest), "the receipt's");
  const current = await options.worker?.getJob({ execution: executionId });
  expect(!current?.job.superseded, "the document has changed since it was rendered");

  if (options.keys === undefined) {
    expect(options.project === undefined, "only a signed receipt shows the project, so that needs keys");
    return true;
  }
  expect(workerReceipt, "the record lacks the worker's signed receipt");
  let signed;
  try {
    signed = verifyReceipt(workerReceipt, options.keys).predicate;
  } catch (cause) {
    throw new DesktopError("DESKTOP_RECEIPT_INVALID", `the worker's receipt: ${(cause as Error).message}`, { cause });
  }
  expect(signed.outcome === "succeeded" && signed.desktopReceipt, "the worker's receipt is not of a completed action");
  expect(signed.project === (options.project ?? signed.project), "the result is another project's");
  expectSame(signed.desktopReceipt, await bind(workersDigest), "the signed");
  return true;
}

export async function desktopReceiptOf(
  pkg: DesktopPackage,
  inputs: JsonObject,
  outputs: JsonObject,
  { digest, requestId, executionId }: { digest: Digest; requestId: string; executionId: string },
): Promise<DesktopReceipt> {
  const { tool, adapterVersion } = desktopInvocation(pkg, inputs);
  return {
    schemaVersion: 1,
    requestId,
    packageDigest: await digest(pkg),
    inputDigest: await digest(withDefaults(pkg, inputs)),
    outputDigest: await digest(outputs),
    tool,
    adapterVersion,
    action: pkg.desktop?.action as string,
    executionId,
  };
}

function expectSame(found: JsonObject, wanted: JsonObject, whose: string): void {
  const field = Object.keys({ ...wanted, ...found }).find((key) => found[key] !== wanted[key]);
  expect(field === undefined, `${whose} ${field} does not match`);
}

function expect(holds: unknown, reason: string): asserts holds {
  if (!holds) {
    throw new DesktopError("DESKTOP_RECEIPT_INVALID", reason);
  }
}
