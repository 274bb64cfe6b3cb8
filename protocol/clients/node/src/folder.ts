// Reads a package's folder by the same rules as `stillmadectl`, so that both seal it to the same digest.

import type { Stats } from "node:fs";
import { readFile, realpath, stat } from "node:fs/promises";
import { join, sep } from "node:path";
import { fileURLToPath } from "node:url";

import { parse } from "./canonical.js";
import { PackageError } from "./errors.js";
import type { JsonObject } from "./interface.js";

const MANIFEST_FILE = "stillmade.json";
// The worker enforces these limits too. Checking them here refuses a bad folder before any of it is uploaded.
const MAX_MANIFEST_BYTES = 2 ** 20;
const MAX_FILES = 10_000;
const MAX_FILE_BYTES = 2 ** 30;
const MAX_TOTAL_BYTES = 4 * 2 ** 30;
const MAX_PATH_BYTES = 2048;
const MAX_PATH_LEVELS = 64;
const MAX_NAME_BYTES = 255;
const OWNER_MAY_EXECUTE = 0o100;

export interface ListedFile {
  /** The path as the manifest lists it. */
  path: string;
  /** Where the content is on this machine, after following links. */
  realPath: string;
  executable: boolean;
}

/** Reads the manifest, and checks each file that the manifest lists. Other files are ignored. */
export async function readFolder(location: string | URL): Promise<{ manifest: JsonObject; files: ListedFile[] }> {
  const folder = location instanceof URL ? fileURLToPath(location) : location;
  const manifestPath = join(folder, MANIFEST_FILE);
  const manifest = await readManifest(manifestPath);
  const realFolder = join(await realpath(folder), sep);

  const files = [];
  let totalBytes = 0;
  for (const path of listedPaths(manifest, manifestPath)) {
    const local = join(folder, path);
    const realPath = await realpath(local).catch(unreadable(local, `create it, or remove it from "files"`));
    // A folder that came from someone else must not be able to hand a job the caller's other files.
    if (!join(realPath, sep).startsWith(realFolder)) {
      throw new PackageError(local, "a link leads out of the package's folder; copy the file into the folder");
    }
    const stats = await stat(realPath);
    checkRegularFile(local, stats, MAX_FILE_BYTES);
    totalBytes += stats.size;
    files.push({ path, realPath, executable: (stats.mode & OWNER_MAY_EXECUTE) !== 0 });
  }
  if (totalBytes > MAX_TOTAL_BYTES) {
    throw new PackageError(folder, `the listed files have ${totalBytes} bytes, and the limit is ${MAX_TOTAL_BYTES}`);
  }
  return { manifest, files };
}

async function readManifest(path: string): Promise<JsonObject> {
  const stats = await stat(path).catch(unreadable(path, `name the folder that holds the package's ${MANIFEST_FILE}`));
  checkRegularFile(path, stats, MAX_MANIFEST_BYTES);
  try {
    // The decoder also drops a byte order mark.
    return parse(new TextDecoder("utf-8", { fatal: true }).decode(await readFile(path))) as JsonObject;
  } catch (cause) {
    throw new PackageError(path, `the manifest cannot be read as UTF-8 JSON: ${(cause as Error).message}`, { cause });
  }
}

function listedPaths(manifest: JsonObject | null, manifestPath: string): string[] {
  const paths = manifest && (manifest.files ?? []);
  if (!Array.isArray(paths) || paths.length > MAX_FILES) {
    throw new PackageError(manifestPath, `"files" must be a list of at most ${MAX_FILES} paths`);
  }
  for (const [index, path] of paths.entries()) {
    const fault = faultInPath(path);
    if (fault) {
      throw new PackageError(manifestPath, `files[${index}] ${fault}`);
    }
  }
  return paths;
}

function faultInPath(path: unknown): string | undefined {
  if (typeof path !== "string") {
    return "is not a string";
  }
  const names = path.split("/");
  if (names.some((name) => ["", ".", ".."].includes(name))) {
    return `is absolute, or has an empty, "." or ".." part; write a relative path such as "lib/main.py"`;
  }
  if (path.includes("\0")) {
    return "contains a NUL";
  }
  if (Buffer.byteLength(path) > MAX_PATH_BYTES || names.length > MAX_PATH_LEVELS) {
    return `has more than ${MAX_PATH_BYTES} bytes or ${MAX_PATH_LEVELS} levels`;
  }
  if (names.some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)) {
    return `has a name longer than ${MAX_NAME_BYTES} bytes`;
  }
}

/** Reading a pipe or a device could wait for ever, so the kind of file is checked before it is opened. */
function checkRegularFile(path: string, stats: Stats, maxBytes: number): void {
  if (stats.isDirectory()) {
    throw new PackageError(path, "this is a folder, and a package holds only regular files; list each file by name");
  }
  if (!stats.isFile()) {
    throw new PackageError(path, "this is a pipe, a socket or a device, and a package holds only regular files");
  }
  if (stats.size > maxBytes) {
    throw new PackageError(path, `the file has ${stats.size} bytes, and the limit is ${maxBytes}`);
  }
}

function unreadable(path: string, adviceIfMissing: string): (cause: NodeJS.ErrnoException) => never {
  return (cause) => {
    const isMissing = cause.code === "ENOENT" || cause.code === "ENOTDIR";
    throw new PackageError(path, isMissing ? `there is no such file; ${adviceIfMissing}` : cause.message, { cause });
  };
}
