// One connection to the worker. It carries one call at a time, so that none waits behind another.

import { type Socket, connect } from "node:net";
import { setTimeout } from "node:timers/promises";

import { stringify } from "./canonical.js";
import { ConnectionError, WorkerError } from "./errors.js";
import type { Errors, Replies, Requests } from "./interface.js";
import type { Transport } from "./transport.js";

const INTERFACE = "io.stillmade.Worker";
const MAX_REPLY_BYTES = 32 << 20;
/** Together about half a minute, which outlasts an upgrade of the worker. */
const RETRY_MILLISECONDS = [0, 250, 1000, 2000, 4000, 8000, 15_000];
/** After this long without a call, a connection is closed. */
const IDLE_MILLISECONDS = 1000;

export interface Call<M extends keyof Requests> {
  method: M;
  parameters: Requests[M];
  more?: true;
  upgrade?: true;
}

export interface Reply<M extends keyof Requests> {
  parameters: Replies[M];
  continues?: boolean;
}

export function encode<M extends keyof Requests>(call: Call<M>): string {
  return `${stringify({ ...call, method: `${INTERFACE}.${call.method}` })}\0`;
}

export class Connection {
  readonly #chunks: AsyncIterator<Buffer>;
  readonly #close = () => this.close();
  #early: Buffer = Buffer.alloc(0);
  #wasSent = false;
  #signal?: AbortSignal;
  /** A read that began while the connection was idle, which is how its end is noticed. */
  #reading?: Promise<IteratorResult<Buffer>>;
  #idle?: { since: number; timer: NodeJS.Timeout };

  private constructor(private readonly socket: Socket) {
    this.#chunks = socket[Symbol.asyncIterator]();
    // The next read or write reports it.
    socket.on("error", () => {});
    socket.once("connect", () => (this.#wasSent = true));
  }

  /** Sends a call on a new connection. */
  static async open(transport: Transport, message: string, signal?: AbortSignal): Promise<Connection> {
    const path = await transport.path();
    signal?.throwIfAborted();
    const connection = new Connection(connect(path));
    connection.#obey(signal);
    connection.socket.write(message);
    return connection;
  }

  get isClosed(): boolean {
    return this.socket.destroyed;
  }

  /** Keeps the connection open for another call, for a short while. It then keeps no program from ending. */
  rest(): void {
    this.#obey(undefined);
    this.socket.unref();
    this.#idle = { since: performance.now(), timer: globalThis.setTimeout(this.#close, IDLE_MILLISECONDS).unref() };
    const closeIfIdle = () => this.#idle && this.close();
    this.#reading = this.#chunks.next();
    this.#reading.then(closeIfIdle, closeIfIdle);
  }

  /** Sends another call. If that returns false, the worker has not got it, and the connection is closed. */
  async reuse(message: string, signal?: AbortSignal): Promise<boolean> {
    signal?.throwIfAborted();
    // The timer cannot fire while the program is blocked, so the time is checked too.
    const isFresh = this.#idle && performance.now() - this.#idle.since < IDLE_MILLISECONDS && !this.isClosed;
    clearTimeout(this.#idle?.timer);
    this.#idle = undefined;
    if (isFresh) {
      this.socket.ref();
      this.#obey(signal);
      if (!(await this.#write(message))) {
        return true;
      }
    }
    this.close();
    return false;
  }

  async reply<M extends keyof Requests>(): Promise<Reply<M>> {
    const parts = [];
    for (let length = 0, end = -1; end < 0;) {
      const chunk = await this.read();
      end = chunk.indexOf(0);
      parts.push(end < 0 ? chunk : chunk.subarray(0, end));
      this.#early = chunk.subarray(end < 0 ? chunk.length : end + 1);
      if ((length += chunk.length) > MAX_REPLY_BYTES + (1 << 20)) {
        throw new RangeError(`the worker's reply is longer than ${MAX_REPLY_BYTES} bytes`);
      }
    }
    const { error, parameters = {}, continues } = JSON.parse(Buffer.concat(parts).toString());
    if (error) {
      throw new WorkerError(error.replace(`${INTERFACE}.`, "") as keyof Errors, parameters);
    }
    return { parameters, continues };
  }

  /** Some bytes, as they come. */
  async read(): Promise<Buffer> {
    const early = this.#early;
    this.#early = Buffer.alloc(0);
    if (early.length) {
      return early;
    }
    const reading = this.#reading ?? this.#chunks.next();
    this.#reading = undefined;
    const { value, done } = await reading.catch((error: Error) => this.#fail(error));
    return done ? this.#fail(new Error("it was closed")) : value;
  }

  async write(bytes: Uint8Array): Promise<void> {
    const error = await this.#write(bytes);
    if (error) {
      this.#fail(error);
    }
  }

  close(): void {
    this.#signal?.removeEventListener("abort", this.#close);
    this.socket.destroy();
  }

  #write(data: string | Uint8Array): Promise<Error | null | undefined> {
    return new Promise((resolve) => this.socket.write(data, resolve));
  }

  /** From now on this signal, and no earlier one, closes the connection. */
  #obey(signal?: AbortSignal): void {
    this.#signal?.removeEventListener("abort", this.#close);
    this.#signal = signal;
    signal?.addEventListener("abort", this.#close);
  }

  #fail(cause: Error): never {
    this.#signal?.throwIfAborted();
    throw new ConnectionError(`the connection to the worker failed: ${cause.message}`, this.#wasSent, { cause });
  }
}

/** Throws the signal's own reason if that ends the pause. */
export async function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Paces the attempts at something that is safe to repeat. */
export class Patience {
  #failures = 0;

  constructor(public signal?: AbortSignal) {}

  /** Throws the error again, unless it is a broken connection and another attempt is due. */
  async after(error: unknown): Promise<void> {
    const milliseconds = RETRY_MILLISECONDS[this.#failures++];
    if (!(error instanceof ConnectionError) || milliseconds === undefined) {
      throw error;
    }
    await pause(milliseconds, this.signal);
  }

  progressed(): void {
    this.#failures = 0;
  }

  async repeat<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.after(error);
      }
    }
  }
}
