// One varlink call on a connection of its own, so that none waits behind another.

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

export class Connection<M extends keyof Requests> {
  readonly #chunks: AsyncIterator<Buffer>;
  readonly #close = () => this.close();
  #early: Buffer = Buffer.alloc(0);
  #wasSent = false;

  private constructor(
    private readonly socket: Socket,
    private readonly signal?: AbortSignal,
  ) {
    this.#chunks = socket[Symbol.asyncIterator]();
    // The next read or write reports it.
    socket.on("error", () => {});
    socket.once("connect", () => (this.#wasSent = true));
    signal?.addEventListener("abort", this.#close);
  }

  static async open<M extends keyof Requests>(
    transport: Transport,
    call: { method: M; parameters: Requests[M]; more?: true; upgrade?: true },
    signal?: AbortSignal,
  ): Promise<Connection<M>> {
    const message = `${stringify({ ...call, method: `${INTERFACE}.${call.method}` })}\0`;
    const path = await transport.path();
    signal?.throwIfAborted();
    const connection = new Connection<M>(connect(path), signal);
    connection.socket.write(message);
    return connection;
  }

  async reply(): Promise<{ parameters: Replies[M]; continues?: boolean }> {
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
    const { value, done } = await this.#chunks.next().catch((error: Error) => this.#fail(error));
    return done ? this.#fail(new Error("it was closed")) : value;
  }

  async write(bytes: Uint8Array): Promise<void> {
    const error = await new Promise<Error | null | undefined>((resolve) => this.socket.write(bytes, resolve));
    if (error) {
      this.#fail(error);
    }
  }

  close(): void {
    this.signal?.removeEventListener("abort", this.#close);
    this.socket.destroy();
  }

  #fail(cause: Error): never {
    this.signal?.throwIfAborted();
    throw new ConnectionError(`the connection to the worker failed: ${cause.message}`, this.#wasSent, { cause });
  }
}

/** Paces the attempts at something that is safe to repeat. */
export class Patience {
  #failures = 0;

  constructor(public signal?: AbortSignal) {}

  /** Throws the error again, unless it is a broken connection and another attempt is due. */
  async after(error: unknown): Promise<void> {
    const pause = RETRY_MILLISECONDS[this.#failures++];
    if (!(error instanceof ConnectionError) || pause === undefined) {
      throw error;
    }
    await setTimeout(pause, undefined, { signal: this.signal }).catch(() => this.signal?.throwIfAborted());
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
