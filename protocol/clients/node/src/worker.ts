import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";

import { Patience } from "./connection.js";
import { ConnectionError, JobError, WorkerError } from "./errors.js";
import { readFolder } from "./folder.js";
import {
  type CallOptions,
  type Event,
  type File,
  type JsonObject,
  Methods,
  type Replies,
  PREPARE_FIELDS,
  type Requests,
  type Result,
  type Terms,
} from "./interface.js";
import { Pool } from "./pool.js";
import { type BuildOptions, type BuildRequest, type Built, runRounds } from "./rounds.js";
import { type Content, download, upload } from "./transfer.js";
import { type Address, Transport } from "./transport.js";

/** A job grant lasts this long by default, so that it outlasts the wait in a full queue. */
const GRANT_SECONDS = 24 * 3600;
/** Uploading several of a folder's files at once hides the round trips to a distant worker. */
const PARALLEL_UPLOADS = 8;

type Streamed =
  "Events" | "Follow" | "GetCandidate" | "GetSession" | "InstallRuntime" | "RepairRuntime" | "ReviewPackage";

export type Update = Replies["Follow"];
export type Ended = Result & { execution: string };

export interface WorkerOptions extends Address {
  /** How long a call that is refused as `Busy` is sent again. By default, until its signal ends the wait. */
  busySeconds?: number;
}

export interface RunOptions extends CallOptions {
  onProgress?(update: Update): void;
}

/** Every method of the host interface, and the usual sequences of them. */
export class Worker extends Methods {
  readonly #transport: Transport;
  readonly #pool: Pool;

  /** Nothing is connected until the first call. */
  constructor({ busySeconds = Infinity, ...address }: WorkerOptions = {}) {
    super();
    this.#transport = new Transport(address);
    this.#pool = new Pool(this.#transport, busySeconds);
  }

  /** Ends the idle connections, and the SSH tunnel if there is one. A later call makes new ones. */
  close(): void {
    this.#pool.close();
    this.#transport.close();
  }

  /** Calls a method by its varlink name. A signal ends the wait, but does not stop what the worker has begun. */
  async call<M extends keyof Requests>(
    method: M,
    parameters: Requests[M],
    { signal }: CallOptions = {},
  ): Promise<Replies[M]> {
    return this.#pool.call({ method, parameters }, signal);
  }

  /** Yields each reply of a method that can send more than one. */
  async *watch<M extends Streamed>(
    method: M,
    parameters: Requests[M],
    { signal }: CallOptions = {},
  ): AsyncGenerator<Replies[M]> {
    const [connection, first] = await this.#pool.open({ method, parameters, more: true }, signal);
    try {
      yield first.parameters;
      for (let reply = first; reply.continues;) {
        reply = await connection.reply<M>();
        yield reply.parameters;
      }
    } finally {
      connection.close();
    }
  }

  /** Yields a job's stages, frame counts and logs until the job ends. After reconnecting, it repeats no log text. */
  async *progress(execution: string, { signal }: CallOptions = {}): AsyncGenerator<Update> {
    const [patience, told] = [new Patience(signal), { stdout: 0, stderr: 0 }];
    for (;;) {
      const heard = { stdout: 0, stderr: 0 };
      try {
        for await (const update of this.watch("Follow", { execution }, { signal })) {
          patience.progressed();
          for (const log of ["stdout", "stderr"] as const) {
            const text = update[log] ?? "";
            update[log] = text.slice(told[log] - heard[log]) || null;
            told[log] = Math.max(told[log], (heard[log] += text.length));
          }
          yield update;
        }
        return;
      } catch (error) {
        await patience.after(error);
      }
    }
  }

  /** Yields a project's events after a cursor, as they happen. After reconnecting, it misses no event. */
  async *projectEvents({ project, after }: Requests["Events"], { signal }: CallOptions = {}): AsyncGenerator<Event> {
    for (const patience = new Patience(signal); ;) {
      try {
        for await (const { events, cursor } of this.watch("Events", { project, after }, { signal })) {
          patience.progressed();
          after = cursor;
          yield* events;
        }
        return;
      } catch (error) {
        await patience.after(error);
      }
    }
  }

  /** Waits for a job to succeed. Aborting the signal, or throwing from `onProgress`, cancels the job. */
  async result(execution: string, { signal, onProgress }: RunOptions = {}): Promise<Ended> {
    let result;
    try {
      for await (const update of this.progress(execution, { signal })) {
        onProgress?.(update);
        result = update.job.result;
      }
      signal?.throwIfAborted();
    } catch (error) {
      if (signal?.aborted || !(error instanceof ConnectionError || error instanceof WorkerError)) {
        await new Patience().repeat(() => this.cancel({ execution }));
      }
      throw error;
    }
    if (result?.outcome !== "succeeded") {
      throw new JobError(execution, result as Result);
    }
    return { ...result, execution };
  }

  /** Submits a job, at most once however often the connection breaks, and waits for it to succeed. */
  async run(request: Requests["Submit"], options: RunOptions = {}): Promise<Ended> {
    options.signal?.throwIfAborted();
    const named = { ...request, requestId: request.requestId ?? randomUUID() };
    const patience = new Patience(options.signal);
    const { execution } = await patience.repeat(() =>
      this.#pool.call({ method: "Submit", parameters: named }, undefined, patience.signal).catch((error) => {
        // The job may exist now, and cannot be cancelled until its ID has been heard.
        patience.signal = error.wasSent ? undefined : patience.signal;
        throw error;
      }),
    );
    return this.result(execution, options);
  }

  /** Builds a source in as many rounds as it takes to find what it needs. Aborting cancels the running round. */
  build(request: BuildRequest, options: BuildOptions = {}): Promise<Built> {
    return runRounds(this, request, options);
  }

  /** Approves these terms, and returns the job grant's ID. A package that is not admitted needs `development`. */
  async grant(request: {
    project: string;
    actor: string;
    terms: Terms;
    seconds?: number;
    development?: boolean | null;
  }): Promise<string> {
    const { seconds = GRANT_SECONDS, ...approval } = request;
    const expiresAt = new Date(Date.now() + seconds * 1000).toISOString();
    return (await this.createGrant({ ...approval, expiresAt })).grant.grant;
  }

  /** Runs a job in a project. It makes a job grant for exactly this request, and revokes the grant afterwards. */
  async runApproved(
    request: Requests["Submit"] & { project: string; actor: string },
    options: RunOptions & { terms?: Terms } = {},
  ): Promise<Ended> {
    const { project, actor, placement } = request;
    const work = Object.fromEntries(PREPARE_FIELDS.map((name) => [name, request[name]]));
    const terms = options.terms ?? (await this.prepare({ ...work, project }, options)).terms;
    const revision =
      request.revision ?? (placement ? await this.currentRevision({ project, placement }, options) : null);
    const grant = await this.grant({ project, actor, terms, development: request.development });
    try {
      return await this.run({ ...request, revision, grant }, options);
    } finally {
      // Should this fail, the grant still expires.
      await this.revokeGrant({ grant }).catch(() => {});
    }
  }

  /** Returns null if the placement has no revision, or does not exist yet. */
  async currentRevision(request: Requests["GetPlacement"], options?: CallOptions): Promise<string | null> {
    try {
      return (await this.getPlacement(request, options)).placement.revision?.revision ?? null;
    } catch (error) {
      if (WorkerError.is(error, "NotFound") && error.parameters.kind === "placement") {
        return null;
      }
      throw error;
    }
  }

  /** Stores content as a blob, and returns its digest. With the same `resume`, another process can finish the upload. */
  upload(content: Content, { signal, resume }: CallOptions & { resume?: string } = {}): Promise<string> {
    return upload(this.#pool, content, signal, resume);
  }

  /** Streams a blob. The stream ends with an error if its bytes do not match the blob's digest. */
  download(blob: string | { sha256: string }, { signal }: CallOptions = {}): Readable {
    const chunks = download(this.#pool, typeof blob === "string" ? blob : blob.sha256, signal);
    return Readable.from(chunks, { objectMode: false });
  }

  /** Uploads content for a request's `files`, `document` or `assets`. */
  async file(path: string, content: Content, options?: CallOptions): Promise<File> {
    return { path, blob: await this.upload(content, options) };
  }

  /** Uploads the folder's `stillmade.json` and the files that it lists. Returns the package's digest. */
  async sealFolder(folder: string | URL, options?: CallOptions): Promise<string> {
    const { manifest, files: listed } = await readFolder(folder);
    const files: File[] = [];
    for (let start = 0; start < listed.length; start += PARALLEL_UPLOADS) {
      const uploads = listed
        .slice(start, start + PARALLEL_UPLOADS)
        .map(async ({ path, realPath, executable }) => ({ ...(await this.file(path, realPath, options)), executable }));
      files.push(...(await Promise.all(uploads)));
    }
    return (await this.sealPackage({ manifest, files }, options)).package;
  }

  /**
   * Uploads a file and has it decoded. Returns the value for a port of files. A file of a type that the
   * worker does not know needs its `extension` instead, and is not decoded.
   */
  async importMedia(
    request: { project?: string; content: Content; mimeType?: string; extension?: string },
    options?: RunOptions,
  ): Promise<JsonObject & { asset: string; sha256: string }> {
    const { project, content, ...format } = request;
    const media = { blob: await this.upload(content, options), ...format };
    const { outputs } = await this.run({ project, media }, options);
    return outputs.media as { asset: string; sha256: string };
  }
}
