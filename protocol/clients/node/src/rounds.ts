// Runs a build in rounds. The worker plans each round, and each round is a job of its own.

import { createHash } from "node:crypto";

import { Patience } from "./connection.js";
import { JobError } from "./errors.js";
import type { Build, Result } from "./interface.js";
import type { Ended, RunOptions, Worker } from "./worker.js";

export type BuildRequest = {
  /** The build as you want it. Each round adds what the worker has found it to need. */
  build: Build;
  /** The time limit of each round. */
  timeoutSeconds?: number;
} & (
  | {
      /** Repeating a build under the same ID returns the same rounds, and runs nothing. */
      requestId?: string;
      project?: undefined;
      actor?: undefined;
    }
  // Each round in a project has a new grant, so no request ID could repeat it.
  | { project: string; actor: string; requestId?: undefined }
);

export interface PlannedRound {
  /** The first round is number 1. */
  number: number;
  build: Build;
  /** What this round changes and why, written for a person. */
  notes: string[];
}

export interface EndedRound extends PlannedRound {
  execution: string;
  result: Result;
}

export interface BuildOptions extends RunOptions {
  /** Called before each round is submitted. Throwing ends the build. */
  onRound?(round: PlannedRound): void | Promise<void>;
}

/** The round whose result is the build's. `notes` say why there was no further round. */
export type Built = Ended & { rounds: EndedRound[]; notes: string[] };

/** No round of a build succeeded. The result is that of the round which explains the failure. */
export class BuildError extends JobError {
  constructor(
    { execution, result }: EndedRound,
    readonly rounds: EndedRound[],
    /** Why no further round would help. */
    readonly notes: string[],
  ) {
    super(execution, result);
  }
}

export async function runRounds(worker: Worker, request: BuildRequest, options: BuildOptions): Promise<Built> {
  const rounds: EndedRound[] = [];
  const { signal } = options;
  const { project, requestId } = request;
  for (;;) {
    const question = { build: request.build, project, requestId, rounds: rounds.map((it) => it.execution) };
    const { build, notes, result } = await new Patience(signal).repeat(() => worker.planRound(question, { signal }));
    if (!build) {
      const chosen = rounds.find((it) => it.execution === result) as EndedRound;
      if (chosen.result.outcome !== "succeeded") {
        throw new BuildError(chosen, rounds, notes);
      }
      return { ...chosen.result, execution: chosen.execution, rounds, notes };
    }
    const planned = { number: rounds.length + 1, build, notes };
    await options.onRound?.(planned);
    rounds.push({ ...planned, ...(await runRound(worker, request, planned, options)) });
  }
}

/** A round that fails is returned, because the next round can learn from it. Any other ending throws. */
async function runRound(
  worker: Worker,
  { project, actor, requestId, timeoutSeconds }: BuildRequest,
  { number, build }: PlannedRound,
  options: RunOptions,
): Promise<{ execution: string; result: Result }> {
  try {
    const { execution, ...result } = await (project === undefined
      ? worker.run({ build, timeoutSeconds, requestId: requestId && roundId(requestId, number) }, options)
      : worker.runApproved({ build, timeoutSeconds, project, actor }, options));
    return { execution, result };
  } catch (error) {
    if (error instanceof JobError && error.outcome === "failed") {
      return { execution: error.execution, result: error.result };
    }
    throw error;
  }
}

/** Later rounds use the ID's digest, because the ID may already be as long as an ID can be. */
function roundId(requestId: string, number: number): string {
  return number === 1 ? requestId : `${createHash("sha256").update(requestId).digest("hex")}/round-${number}`;
}
