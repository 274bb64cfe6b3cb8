// Shares a few connections among many calls, and sends a call again while the worker is busy.

import { setImmediate } from "node:timers/promises";

import { type Call, Connection, type Reply, encode, pause } from "./connection.js";
import { ConnectionError, WorkerError } from "./errors.js";
import type { Replies, Requests } from "./interface.js";
import type { Transport } from "./transport.js";

const MAX_SMALL_CALLS = 64;
const MAX_LARGE_CALLS = 8;
/** The worker makes a longer call wait for memory. */
const SMALL_CALL_CHARACTERS = 16 << 10;
const FIRST_PAUSE_MILLISECONDS = 50;
const LONGEST_PAUSE_MILLISECONDS = 2000;

/** These never wait for their turn here: some must not be delayed, and the others would delay the rest. */
const UNQUEUED: ReadonlySet<keyof Requests> = new Set([
  "AcquireLease",
  "Cancel",
  "Checkpoint",
  "CloseSession",
  "CreateToken",
  "ExportSession",
  "GetStatus",
  "ReleaseLease",
  "RenewLease",
  "RevokeGrant",
  "RevokeViewer",
  "SaveSession",
  "Follow",
  "InstallRuntime",
  "RepairRuntime",
  "ReviewPackage",
] as const);

/** A call that only reads, or that has a request ID, does no harm if the worker gets it twice. */
function isRepeatable({ method, parameters }: Call<keyof Requests>): boolean {
  const onlyReads = /^(Describe|Get|List|PlanRound|Prepare)/.test(method);
  return onlyReads || Boolean((parameters as { requestId?: string }).requestId);
}

export class Pool {
  readonly #small = new Turns(MAX_SMALL_CALLS);
  readonly #large = new Turns(MAX_LARGE_CALLS);
  /** Most recently used last. */
  #idle: Connection[] = [];

  constructor(
    private readonly transport: Transport,
    private readonly busySeconds: number,
  ) {}

  /** `signal` ends any wait. `unsentSignal` ends only those during which the worker does not have the call. */
  async call<M extends keyof Requests>(
    call: Call<M>,
    signal?: AbortSignal,
    unsentSignal = signal,
  ): Promise<Replies[M]> {
    const message = encode(call);
    const turns = message.length > SMALL_CALL_CHARACTERS ? this.#large : this.#small;
    const attempt = async (): Promise<Replies[M]> => {
      const reused = await this.#sendOnIdle(message, signal);
      const connection = reused ?? (await Connection.open(this.transport, message, signal));
      try {
        const { parameters } = await connection.reply<M>();
        this.#keep(connection);
        return parameters;
      } catch (error) {
        // A refusal is a whole reply, so the connection is ready for another call.
        if (error instanceof WorkerError) {
          this.#keep(connection);
        } else {
          connection.close();
        }
        // Through a tunnel, the news that the worker has closed an idle connection can come too late.
        if (reused && error instanceof ConnectionError && isRepeatable(call)) {
          return attempt();
        }
        throw error;
      }
    };
    const inTurn = UNQUEUED.has(call.method) ? attempt : () => turns.run(attempt, unsentSignal);
    return this.#whileBusy(inTurn, unsentSignal);
  }

  /** Begins a stream or a transfer on a connection of its own, which the caller closes. */
  async open<M extends keyof Requests>(call: Call<M>, signal?: AbortSignal): Promise<[Connection, Reply<M>]> {
    const message = encode(call);
    return this.#whileBusy(async () => {
      const connection = await Connection.open(this.transport, message, signal);
      try {
        return [connection, await connection.reply<M>()];
      } catch (error) {
        connection.close();
        throw error;
      }
    }, signal);
  }

  close(): void {
    this.#idle.splice(0).forEach((connection) => connection.close());
  }

  async #sendOnIdle(message: string, signal?: AbortSignal): Promise<Connection | undefined> {
    if (this.#idle.length) {
      // The event loop must poll once to notice closed connections, and the first wait may end before that.
      await setImmediate();
      await setImmediate();
    }
    for (let connection; (connection = this.#idle.pop());) {
      if (await connection.reuse(message, signal)) {
        return connection;
      }
    }
    return undefined;
  }

  #keep(connection: Connection): void {
    this.#idle = this.#idle.filter((it) => !it.isClosed);
    if (this.#idle.length < MAX_SMALL_CALLS) {
      connection.rest();
      this.#idle.push(connection);
    } else {
      connection.close();
    }
  }

  /** A call that was refused as `Busy` has changed nothing, so any call can be sent again. */
  async #whileBusy<T>(attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const deadline = performance.now() + this.busySeconds * 1000;
    for (let longest = FIRST_PAUSE_MILLISECONDS; ; longest = Math.min(2 * longest, LONGEST_PAUSE_MILLISECONDS)) {
      try {
        return await attempt();
      } catch (error) {
        if (!WorkerError.is(error, "Busy") || performance.now() >= deadline) {
          throw error;
        }
      }
      // The pause is random, so that calls which were refused together do not return together.
      await pause(longest * (0.5 + Math.random() / 2), signal);
    }
  }
}

/** Runs a limited number of tasks at once, in the order in which they came. */
class Turns {
  readonly #waiting = new Set<() => void>();

  constructor(private free: number) {}

  async run<T>(task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    if (this.free > 0) {
      this.free--;
    } else {
      await this.#wait(signal);
    }
    try {
      return await task();
    } finally {
      const [next] = this.#waiting;
      if (next) {
        next();
      } else {
        this.free++;
      }
    }
  }

  #wait(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const abort = () => {
        this.#waiting.delete(start);
        reject(signal?.reason);
      };
      const start = () => {
        this.#waiting.delete(start);
        signal?.removeEventListener("abort", abort);
        resolve();
      };
      this.#waiting.add(start);
      signal?.addEventListener("abort", abort, { once: true });
    });
  }
}
