// Sealing a package's folder from Node.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { PackageError, Worker } from "@stillmade/worker";

import { ctl, inGuest, range, refusal, toGuest, worker } from "./support.js";

const GIB = 2 ** 30;
/** Any call through this client fails with `ConnectionError`, so a `PackageError` shows that nothing was sent. */
const unreachable = new Worker({ socket: "none.sock" });

function manifest(files, changes) {
  const operations = { main: { command: ["/app/main"], outputs: { text: { type: "text" } } } };
  const fixed = { formatVersion: 1, name: "folder", runtime: "base", profile: "linux-native-offline/1" };
  return JSON.stringify({ ...fixed, files, operations, ...changes }, null, 2);
}

/** Makes a folder from the manifest's text and the other files' contents by path. */
function folderWith(manifestText, contents = {}) {
  const folder = mkdtempSync("package-");
  for (const [path, content] of Object.entries({ "stillmade.json": manifestText, ...contents })) {
    mkdirSync(dirname(`${folder}/${path}`), { recursive: true });
    writeFileSync(`${folder}/${path}`, content);
  }
  return folder;
}

async function assertRefused(folder, path, words) {
  const error = await refusal(unreachable.sealFolder(folder), PackageError);
  assert.equal(error.path, path ? `${folder}/${path}` : folder);
  assert.match(error.message, words);
}

test("sealFolder gives the digest that stillmadectl gives, and the package runs", async () => {
  const contents = {
    main: `#!/bin/sh\nprintf '{"outputs": {"text": "%s"}}' "$(cat /app/link /app/linked/1; ls /app/unlisted)" > result.json`,
    "été 日本/-a\\b *\n.txt": "odd",
    "..dots": Buffer.from([0, 255, 13, 10]),
    empty: "",
    ...Object.fromEntries(range(1, 20).map((it) => [`many/${it}`, `file ${it};`])),
  };
  const files = [...Object.keys(contents), "link", "linked/1"];
  const description = 'a "key": {"key": 12345678901234567891} in a text';
  const text = `\ufeff${manifest(files, { description }).replaceAll("\n", "\r\n")}`;
  const folder = folderWith(text, { ...contents, unlisted: "left out" });
  chmodSync(`${folder}/main`, 0o700);
  chmodSync(`${folder}/empty`, 0o655);
  symlinkSync("many/20", `${folder}/link`);
  symlinkSync("many", `${folder}/linked`);

  const sealed = await worker.sealFolder(folder);
  const { outputs } = await worker.run({ development: true, run: { package: sealed } });
  assert.deepEqual(outputs, { text: "file 20;file 1;" });

  // An archive keeps the links and the modes, which scp would not.
  execFileSync("tar", ["-cf", "folder.tar", folder]);
  toGuest("folder.tar");
  inGuest("tar -xf folder.tar");
  const { receipt } = ctl("run", folder);
  assert.equal(JSON.parse(Buffer.from(receipt.payload, "base64")).predicate.package, sealed);

  symlinkSync(folder, `${folder}-link`);
  assert.equal(await worker.sealFolder(pathToFileURL(`${folder}-link`)), sealed);
  chmodSync(`${folder}/empty`, 0o755);
  assert.notEqual(await worker.sealFolder(folder), sealed);
});

test("sealFolder refuses links that leave the folder, and anything but regular files", async () => {
  const outside = folderWith("", { secret: "not for a job" });
  for (const [listed, make, words] of [
    ["a", (path) => symlinkSync(`../${outside}/secret`, path), /leads out of the package's folder/],
    ["a/secret", (path) => symlinkSync(`../${outside}`, path), /leads out of the package's folder/],
    ["a", (path) => symlinkSync("nothing", path), /no such file/],
    ["a", (path) => symlinkSync("a", path), /too many symbolic links/],
    ["a", (path) => mkdirSync(path), /is a folder/],
    ["a", (path) => execFileSync("mkfifo", [path]), /is a pipe/],
    ["*.py", (path) => writeFileSync(`${path}.py`, ""), /no such file/],
  ]) {
    const folder = folderWith(manifest(["good", listed]), { good: "" });
    make(`${folder}/a`);
    await assertRefused(folder, listed, words);
  }

  const folder = folderWith(manifest(["a"]));
  writeFileSync(`${folder}-sibling`, "its path starts with the folder's");
  symlinkSync(`../${folder}-sibling`, `${folder}/a`);
  await assertRefused(folder, "a", /leads out of the package's folder/);
});

test("sealFolder refuses a path that a package cannot have", async () => {
  for (const [path, words] of [
    ...["/a", "../a", "./a", "a//b", "a/", ""].map((it) => [it, /files\[1\] is absolute, or has an empty/]),
    ["a\0", /contains a NUL/],
    ["é".repeat(128), /longer than 255 bytes/],
    [`${"a/".repeat(64)}a`, /64 levels/],
    [Array(9).fill("a".repeat(255)).join("/"), /2048 bytes/],
    ["\ud800", /half of a surrogate pair/],
    [7, /not a string/],
  ]) {
    await assertRefused(folderWith(manifest(["a", path]), { a: "" }), "stillmade.json", words);
  }
});

test("sealFolder takes a manifest that lists no files, as package init writes it", async () => {
  const operations = { main: { command: ["echo", "-n", "a"], stdout: "text", outputs: { text: { type: "text" } } } };
  const sealed = await worker.sealFolder(folderWith(manifest(undefined, { operations })));
  const { outputs } = await worker.run({ development: true, run: { package: sealed } });
  assert.deepEqual(outputs, { text: "a" });
});

test("sealFolder refuses a manifest that is missing, malformed or ambiguous", async () => {
  for (const [text, words] of [
    ["{", /cannot be read as UTF-8 JSON/],
    [Buffer.from(manifest([], { description: "é" }), "latin1"), /not valid for encoding utf-8/],
    ["null", /"files" must be a list/],
    ['{"files": [], "state": {"a": {}}, "\\u0066iles": []}', /the key "\\u0066iles" is repeated/],
    ['{"files": [], "version": 9007199254740993}', /9007199254740993 is too large/],
  ]) {
    await assertRefused(folderWith(text), "stillmade.json", words);
  }
  await assertRefused("no-folder", "stillmade.json", /name the folder that holds/);
  await assertRefused(`${folderWith("")}/stillmade.json`, "stillmade.json", /name the folder that holds/);
  assert.match((await refusal(worker.sealFolder(folderWith(manifest([], { nmae: "a" }))))).message, /manifest\.nmae/);
});

test("sealFolder checks its limits before it uploads anything", async (context) => {
  await assertRefused(folderWith(manifest([]).padEnd(2 ** 20 + 1)), "stillmade.json", /the limit is 1048576/);
  await assertRefused(folderWith(manifest(range(0, 10_000).map(String))), "stillmade.json", /at most 10000 paths/);

  const names = range(1, 5).map(String);
  const folder = folderWith(manifest(names), Object.fromEntries(names.map((it) => [it, "x"])));
  context.after(() => rmSync(folder, { recursive: true }));
  names.slice(1).forEach((it) => truncateSync(`${folder}/${it}`, GIB));
  await assertRefused(folder, "", /have 4294967297 bytes, and the limit is 4294967296/);
  truncateSync(`${folder}/1`, GIB + 1);
  await assertRefused(folder, "1", /the limit is 1073741824/);
});
