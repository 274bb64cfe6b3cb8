// The `desktop` callback of StillMade's `runPackageAsync`.

import { digest as workersDigest } from "./canonical.js";
import { type DesktopPackage, type Invocation, type Video, assertMayRun, desktopInvocation } from "./desktop.js";
import { DesktopError, WorkerError } from "./errors.js";
import type { DesktopReceipt, JsonObject, PlanKind, Receipt, Terms } from "./interface.js";
import type { Keys } from "./receipt.js";
import { type Digest, desktopReceiptOf, validateDesktopExecutionRecord } from "./record.js";
import type { RunOptions, Worker } from "./worker.js";

export interface ExecutorOptions extends Pick<RunOptions, "onProgress"> {
  worker: Worker;
  project: string;
  actor: string;
  /** The worker's pinned keys. */
  keys: Keys;
  /** The kind of plan that its steps belong to. Only an interactive one runs them. */
  plan: PlanKind;
  /** Asks for consent. It returns true for a grant that ends with the job, or the ID of one that the host has made. */
  approve(request: {
    pkg: DesktopPackage;
    invocation: Invocation;
    terms: Terms;
    signal?: AbortSignal;
  }): boolean | string | Promise<boolean | string>;
  /** The SDK's own. By default the worker's. */
  digest?: Digest;
  timeoutSeconds?: number;
}

export type DesktopExecutor = (
  pkg: DesktopPackage,
  input: JsonObject,
  context: { signal?: AbortSignal; request: { requestId: string; packageDigest: string; inputDigest: string } },
) => Promise<{ outputs: Record<string, Video>; desktopReceipt: DesktopReceipt; workerReceipt: Receipt }>;

export function createDesktopExecutor(options: ExecutorOptions): DesktopExecutor {
  const { worker, project, actor, keys, plan, approve, onProgress, timeoutSeconds, digest = workersDigest } = options;
  if (!keys?.length) {
    throw new TypeError("a desktop executor needs the worker's pinned keys");
  }
  const executor: DesktopExecutor = async (given, givenInput, { signal, request }) => {
    // The caller's own could change while a person is asked.
    const [pkg, inputs] = structuredClone([given, givenInput] as const);
    assertMayRun(pkg, { desktop: executor, plan });
    const invocation = desktopInvocation(pkg, inputs);
    const { requestId } = request;
    const expected = await desktopReceiptOf(pkg, inputs, {}, { digest, requestId, executionId: "" });
    for (const field of ["packageDigest", "inputDigest"] as const) {
      if (request[field] !== expected[field]) {
        throw new DesktopError(
          "DESKTOP_RECEIPT_INVALID",
          `the request's ${field} does not match; give the executor the SDK's own digest`,
        );
      }
    }

    const sealed = await worker.sealDesktopPackage({ definition: { ...pkg } }, { signal });
    const desktop = { package: sealed.package, inputs, plan };
    const { terms } = await worker.prepare({ project, desktop }, { signal });
    const approval = await unlessAborted(approve({ ...structuredClone({ pkg, invocation, terms }), signal }), signal);
    if (approval !== true && !(approval && typeof approval === "string")) {
      throw new DesktopError("DESKTOP_APPROVAL_REQUIRED", "the action was not approved");
    }
    const job = { requestId, project, actor, desktop, timeoutSeconds };
    const running =
      approval === true
        ? worker.runApproved(job, { terms, signal, onProgress })
        : worker.run({ ...job, grant: approval }, { signal, onProgress });
    const ended = await running.catch((error) => {
      // A repeated request differs in its grant. The receipt shows whether it differs in more.
      if (WorkerError.is(error, "RequestConflict")) {
        return worker.result(error.parameters.execution, { signal, onProgress });
      }
      throw error;
    });

    const outputs = ended.outputs as Record<string, Video>;
    const desktopReceipt = await desktopReceiptOf(pkg, inputs, outputs, {
      digest,
      requestId,
      executionId: ended.execution,
    });
    const record = { outputs, desktopReceipt, workerReceipt: ended.receipt };
    await validateDesktopExecutionRecord(pkg, inputs, record, { digest, keys, project, requestId, worker });
    signal?.throwIfAborted();
    return record;
  };
  return executor;
}

/** A person may never answer. */
function unlessAborted<T>(answer: T | Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    Promise.resolve(answer)
      .then(resolve, reject)
      .finally(() => signal?.removeEventListener("abort", abort));
    signal?.throwIfAborted();
  });
}
