// Follows the tutorial and the client's README as a reader would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { CHECKOUT } from "./support.js";

const OPTIONS = { encoding: "utf8", timeout: 300_000 };

/** Returns each fenced block of a page, with the line of prose that introduces it. */
function codeBlocks(page) {
  const found = readFileSync(page, "utf8").matchAll(/^(.*)\n\n```(\w+)\n([^]*?)^```$/gm);
  return Array.from(found, ([, introduction, language, code]) => ({ introduction, language, code }));
}

/** Returns the shell commands that do what the tutorial asks of its reader for this block. */
function asShell({ introduction, language, code }) {
  if (language === "sh") {
    return code;
  }
  const [, file] = /Save this as `(.+)`:$/.exec(introduction) ?? assert.fail(`no file is named for:\n${code}`);
  return `cat > ${file} <<'END_OF_FILE'\n${code}END_OF_FILE\n`;
}

test("the tutorial runs as written, and prints what it says", () => {
  const [startWorker, ...steps] = codeBlocks(`${CHECKOUT}/docs/tutorial.md`);
  const [lastStep, expected] = steps.splice(-2);
  // The suite has started a worker and set this variable already.
  assert.equal(startWorker.code, "export STILLMADE_SOCKET=$(vm/up)\n");
  assert.equal(expected.language, "text");

  const script = `{\n${steps.map(asShell).join("")}} >&2\n${asShell(lastStep)}`;
  const env = { ...process.env, TMPDIR: process.cwd(), npm_config_audit: "false", npm_config_update_notifier: "false" };
  assert.equal(execFileSync("bash", ["-euc", script], { ...OPTIONS, cwd: CHECKOUT, env }), expected.code);
});

test("the tarball has a README, whose example prints what its comments say", () => {
  const { code } = codeBlocks("node_modules/@stillmade/worker/README.md").find((it) => it.language === "js");
  const expected = Array.from(code.matchAll(/^console\.log.* \/\/ (.*\n)/gm), ([, line]) => line);
  assert.equal(expected.length, 2);
  cpSync(`${CHECKOUT}/packaging/examples/inih/summarize`, "summarize", { recursive: true });
  writeFileSync("readme.js", code);
  assert.equal(execFileSync(process.execPath, ["readme.js"], OPTIONS), expected.join(""));
});
