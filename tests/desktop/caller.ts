// Only compiled. Each expected error shows that the types hold a caller to the interface.

import { type Outcome, Worker, WorkerError } from "@stillmade/worker";

const worker = new Worker();
const { job } = await worker.getJob({ execution: "" });
export const outcome: Outcome | undefined = job.result?.outcome;
// @ts-expect-error: a job need not have a result.
job.result.outcome.toString();
// @ts-expect-error: the project is missing.
await worker.getPlacement({ placement: "" });
// @ts-expect-error: there is no such plan.
await worker.submit({ desktop: { package: "", plan: "later" } });
// @ts-expect-error: there is no such method.
await worker.call("Reboot", {});

const built = await worker.build({ build: { source: "", install: true, packages: ["bison"] }, requestId: "a" });
export const notes: string[] = built.rounds.flatMap((it) => it.notes);
// @ts-expect-error: a build in a project needs an actor.
await worker.build({ build: { source: "" }, project: "" });

export function limitOf(error: unknown): number | undefined {
  return WorkerError.is(error, "QuotaExceeded") ? error.parameters.limit : undefined;
}
