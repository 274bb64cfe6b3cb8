import { createHash } from "node:crypto";

/** In valid JSON, this matches each string with the colon that may follow it, each brace and each number. */
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")\s*(:)?|[{}]|-?\d[\d.eE+-]*/g;

/** Like `JSON.parse`, but as strict as the worker: it refuses a repeated key, and an integer that would be rounded. */
export function parse(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const keysOfOpenObjects: Set<string>[] = [];
  for (const [token, string, colon] of text.matchAll(TOKEN)) {
    if (token === "{") {
      keysOfOpenObjects.push(new Set());
    } else if (token === "}") {
      keysOfOpenObjects.pop();
    } else if (string && colon) {
      const [keys, key] = [keysOfOpenObjects.at(-1), JSON.parse(string)];
      if (keys?.has(key)) {
        throw new SyntaxError(`the key ${string} is repeated`);
      }
      keys?.add(key);
    } else if (/^-?\d+$/.test(token) && Number(token).toLocaleString("en", { useGrouping: false }) !== token) {
      throw new SyntaxError(`${token} is too large to stay exact; write it as text`);
    }
  }
  // This throws for the values that could not be sent unchanged.
  stringify(value);
  return value;
}

/** Like `JSON.stringify`, but it refuses NaN, the infinities and lone surrogates, which the worker cannot be sent. */
export function stringify(value: unknown): string {
  return JSON.stringify(value, (key, part: unknown) => {
    if (typeof part === "number" && !Number.isFinite(part)) {
      throw new TypeError(`${JSON.stringify(key)} is ${part}, which JSON cannot hold`);
    }
    if (!key.isWellFormed() || (typeof part === "string" && !part.isWellFormed())) {
      throw new TypeError(`${JSON.stringify(key)} has half of a surrogate pair`);
    }
    return part;
  });
}

/** Returns the canonical JSON text of RFC 8785. */
export function canonical(value: unknown): string {
  return sorted(JSON.parse(stringify(value)));
}

/** The SHA-256 of RFC 8785 JSON, in hexadecimal, as the worker computes it. */
export function digest(value: unknown): string {
  return sha256(canonical(value));
}

export function sha256(bytes: string | Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex");
}

// An object lists its integer keys first whatever their order, so this writes the text itself.
function sorted(value: unknown): string {
  if (Array.isArray(value)) {
    return `[${value.map(sorted).join(",")}]`;
  }
  if (typeof value !== "object" || value === null) {
    return JSON.stringify(value);
  }
  const entries = Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1));
  return `{${entries.map(([key, part]) => `${JSON.stringify(key)}:${sorted(part)}`).join(",")}}`;
}
