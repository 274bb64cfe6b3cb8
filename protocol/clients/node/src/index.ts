export { canonical, digest } from "./canonical.js";
export {
  type DesktopPackage,
  type Invocation,
  type Video,
  DESKTOP_TOOLS,
  assertMayRun,
  desktopInvocation,
  desktopOutputs,
  requiresDesktop,
} from "./desktop.js";
export { ConnectionError, DesktopError, JobError, PackageError, ReceiptError, WorkerError } from "./errors.js";
export { type DesktopExecutor, type ExecutorOptions, createDesktopExecutor } from "./executor.js";
export type * from "./interface.js";
export { type Keys, type Predicate, verifyReceipt, verifyResult } from "./receipt.js";
export { type Digest, type ExecutionRecord, validateDesktopExecutionRecord } from "./record.js";
export {
  type BuildOptions,
  type BuildRequest,
  type Built,
  type EndedRound,
  type PlannedRound,
  BuildError,
} from "./rounds.js";
export type { Content } from "./transfer.js";
export type { Address } from "./transport.js";
export { type Ended, type RunOptions, type Update, type WorkerOptions, Worker } from "./worker.js";
