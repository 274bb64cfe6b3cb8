// Moves blobs in flat memory, goes on where a broken connection left off, and checks each digest.

import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";

import { Patience } from "./connection.js";
import { ReceiptError } from "./errors.js";
import type { Pool } from "./pool.js";

const CHUNK_BYTES = 1 << 20;

type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** A file's path or URL, bytes, or a stream. One that can be opened at an offset can be resumed. */
export type Content =
  string | URL | Uint8Array | { length: number; open(offset: number): Chunks } | { length: number; stream: Chunks };

export async function upload(pool: Pool, content: Content, signal?: AbortSignal, name?: string): Promise<string> {
  const source = await sourceOf(content);
  const parameters = { length: source.length, resume: "open" in source ? (name ?? randomUUID()) : null };
  const [hash, patience] = [createHash("sha256"), new Patience(signal)];
  let [hashed, furthest] = [0, 0];

  const attempt = async () => {
    const [connection, begun] = await pool.open({ method: "Upload", parameters, upgrade: true }, signal);
    try {
      const offset = begun.parameters.offset ?? 0;
      if (offset > furthest) {
        furthest = offset;
        patience.progressed();
      }
      // Another process may have sent the start, which is then read only to be hashed.
      let position = Math.min(offset, hashed);
      for await (const chunk of "open" in source ? source.open(position) : source.stream) {
        if (position + chunk.length > source.length) {
          throw new RangeError(`the content is longer than its ${source.length} bytes`);
        }
        hash.update(chunk.subarray(hashed - position));
        const unsent = chunk.subarray(Math.max(0, offset - position));
        position += chunk.length;
        hashed = Math.max(hashed, position);
        await connection.write(unsent);
      }
      if (position < source.length) {
        throw new RangeError(`the content ended after ${position} of its ${source.length} bytes`);
      }
      return (await connection.reply<"Upload">()).parameters.blob;
    } finally {
      connection.close();
    }
  };
  const blob = await ("open" in source ? patience.repeat(attempt) : attempt());
  if (blob !== hash.digest("hex")) {
    throw new ReceiptError("the worker has stored other bytes than these; the content may have changed meanwhile");
  }
  return blob;
}

export async function* download(pool: Pool, blob: string, signal?: AbortSignal): AsyncGenerator<Buffer> {
  const [hash, patience] = [createHash("sha256"), new Patience(signal)];
  for (let offset = 0, length = Infinity; offset < length;) {
    let connection, begun;
    try {
      [connection, begun] = await pool.open(
        { method: "Download", parameters: { blob, offset }, upgrade: true },
        signal,
      );
      length = offset + begun.parameters.length;
      while (offset < length) {
        const chunk = (await connection.read()).subarray(0, length - offset);
        hash.update(chunk);
        offset += chunk.length;
        patience.progressed();
        yield chunk;
      }
    } catch (error) {
      await patience.after(error);
    } finally {
      connection?.close();
    }
  }
  if (hash.digest("hex") !== blob) {
    throw new ReceiptError(`the worker's copy of ${blob} is damaged`);
  }
}

async function sourceOf(content: Content): Promise<Exclude<Content, string | URL | Uint8Array>> {
  if (content instanceof Uint8Array) {
    return { length: content.length, open: (offset) => [content.subarray(offset)] };
  }
  if (typeof content === "string" || content instanceof URL) {
    const open = (start: number) => createReadStream(content, { start, highWaterMark: CHUNK_BYTES });
    return { length: (await stat(content)).size, open };
  }
  return content;
}
