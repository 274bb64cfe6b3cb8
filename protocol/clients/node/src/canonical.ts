import { createHash } from "node:crypto";

/** As `JSON.stringify`, but it refuses what that would change. */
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

/** RFC 8785. */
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
