import type { Errors, Failure, Outcome, Result } from "./interface.js";

/** The worker refused a call, which then changed nothing. */
export class WorkerError<Code extends keyof Errors = keyof Errors> extends Error {
  override readonly name = "WorkerError";

  constructor(
    readonly code: Code,
    readonly parameters: Errors[Code],
  ) {
    const { field, reason } = parameters as { field?: string; reason?: string };
    super([code, field, reason ?? JSON.stringify(parameters)].filter(Boolean).join(": "));
  }

  /** Tests for one varlink error, and narrows the type of `parameters` to match. */
  static is<Code extends keyof Errors>(error: unknown, code: Code): error is WorkerError<Code> {
    return error instanceof WorkerError && error.code === code;
  }
}

export class ConnectionError extends Error {
  override readonly name = "ConnectionError";

  /** A call that was sent may or may not have been carried out. */
  constructor(
    message: string,
    readonly wasSent: boolean,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A job ended without succeeding. Its result still has a receipt. */
export class JobError extends Error {
  override readonly name = "JobError";
  readonly outcome: Outcome;
  /** The failure's cause, such as "clip-missing". */
  readonly code: string;

  constructor(
    readonly execution: string,
    readonly result: Result,
  ) {
    const { cause, message } = result.failure as Failure;
    super(`job ${execution} ${result.outcome} (${cause}): ${message}`);
    [this.outcome, this.code] = [result.outcome, cause];
  }
}

/** A folder cannot be sealed as a package. Nothing was uploaded. */
export class PackageError extends Error {
  override readonly name = "PackageError";

  constructor(
    /** The file or folder that is at fault. */
    readonly path: string,
    reason: string,
    options?: ErrorOptions,
  ) {
    super(`${path}: ${reason}`, options);
  }
}

/** A receipt is not authentic, or bytes or values are not those that were attested. */
export class ReceiptError extends Error {
  override readonly name = "ReceiptError";
}

export class DesktopError extends Error {
  override readonly name = "DesktopError";

  constructor(
    readonly code:
      | "DESKTOP_EXECUTION_REQUIRED"
      | "DESKTOP_APPROVAL_REQUIRED"
      | "DESKTOP_PACKAGE_INVALID"
      | "DESKTOP_VALUE_INVALID"
      | "DESKTOP_RECEIPT_INVALID",
    reason: string,
    options?: ErrorOptions,
  ) {
    super(`${code}: ${reason}`, options);
  }
}
