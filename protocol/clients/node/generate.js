// Writes src/interface.ts from the worker's .varlink file, so that the client's types cannot differ from the interface.

import { readFileSync, writeFileSync } from "node:fs";

const SOURCE = new URL("../../interfaces/io.stillmade.Worker.varlink", import.meta.url);
/** Raw bytes follow a call of these methods, so the client wraps them by hand as streams. */
const UPGRADED = ["Upload", "Download"];
/** @type {Record<string, string>} */
const SCALARS = { bool: "boolean", int: "number", float: "number", string: "string", object: "JsonObject" };

/** @typedef {{ name: string, comment: string, type?: string }} Field */

/**
 * @param {string} type
 * @returns {string}
 */
function typeOf(type) {
  if (type.startsWith("[]")) {
    return `${typeOf(type.slice(2))}[]`;
  }
  return type.startsWith("[string]") ? `Record<string, ${typeOf(type.slice(8))}>` : (SCALARS[type] ?? type);
}

/** @param {string} lines */
const commentOf = (lines) =>
  `/** ${lines
    .replace(/\s*#\s*/g, " ")
    .trim()
    .replaceAll("*/", "* /")} */`;

/**
 * @param {string} body
 * @returns {Field[]}
 */
const fieldsOf = (body) =>
  Array.from(body.matchAll(/((?:^ *#.*\n)*) *(\w+)(?:: ([^,\n]+))?,?$/gm), ([, lines, name, type]) => ({
    name,
    comment: commentOf(lines),
    type,
  }));

/** @param {Field[]} fields */
function objectOf(fields) {
  const lines = fields.map(({ name, comment, type = "" }) =>
    type.startsWith("?")
      ? `${comment}\n  ${name}?: ${typeOf(type.slice(1))} | null;`
      : `${comment}\n  ${name}: ${typeOf(type)};`,
  );
  return fields.length ? `{\n  ${lines.join("\n  ")}\n}` : "Record<string, never>";
}

/** @type {Record<string, string[]>} */
const parts = { types: [], Requests: [], Replies: [], Errors: [], methods: [] };
/** @type {string[]} */
let prepareFields = [];
const [, ...members] = readFileSync(SOURCE, "utf8").trim().split("\n\n");
for (const member of members) {
  const found = /^((?:#.*\n)+)(type|method|error) (\w+) ?\(([^]*?)\)(?: -> \(([^]*)\))?$/.exec(member);
  if (!found) {
    throw new Error(`this is not a type, a method or an error:\n${member}`);
  }
  const [, lines, kind, name, body, reply] = found;
  const [comment, fields] = [commentOf(lines), fieldsOf(body)];
  if (kind === "type") {
    const choices = fields.map((it) => JSON.stringify(it.name)).join(" | ");
    parts.types.push(`${comment}\nexport type ${name} = ${fields[0].type ? objectOf(fields) : choices};`);
  } else if (kind === "error") {
    parts.Errors.push(`${comment}\n${name}: ${objectOf(fields)};`);
  } else {
    if (name === "Prepare") {
      prepareFields = fields.map((it) => it.name);
    }
    parts.Requests.push(`${name}: ${objectOf(fields)};`);
    parts.Replies.push(`${name}: ${objectOf(fieldsOf(reply))};`);
    const absent = fields.every((it) => it.type?.startsWith("?")) ? " = {}" : "";
    const signature = `(request: Requests["${name}"]${absent}, options?: CallOptions): Promise<Replies["${name}"]>`;
    const method = `${name[0].toLowerCase()}${name.slice(1)}${signature} { return this.call("${name}", request, options); }`;
    parts.methods.push(UPGRADED.includes(name) ? "" : `${comment}\n${method}`);
  }
}

writeFileSync(
  new URL("src/interface.ts", import.meta.url),
  `// Written by generate.js.
export type JsonObject = Record<string, unknown>;
export type CallOptions = { signal?: AbortSignal };
export const PREPARE_FIELDS = ${JSON.stringify(prepareFields)} as const;
${parts.types.join("\n")}
${["Requests", "Replies", "Errors"].map((it) => `export interface ${it} {\n${parts[it].join("\n")}\n}`).join("\n")}
export abstract class Methods {
abstract call<M extends keyof Requests>(method: M, request: Requests[M], options?: CallOptions): Promise<Replies[M]>;
${parts.methods.join("\n")}
}
`,
);
