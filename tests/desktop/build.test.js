// A build in rounds, through the client.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { BuildError, verifyResult } from "@stillmade/worker";

import { newProject, refusal, worker } from "./support.js";

/** A fixture that needs the program bc, under a name that no reading of its files can find. */
async function calculating(last = "") {
  const folder = mkdtempSync("source-");
  const build = `cmake_minimum_required(VERSION 3.20)
    project(fixture NONE) # ${randomUUID()}
    string(CONCAT NAME b c)
    find_program(CALCULATOR \${NAME} REQUIRED)
    execute_process(COMMAND echo 6*7 COMMAND \${CALCULATOR} OUTPUT_FILE /work/build/out)
    ${last}`;
  writeFileSync(`${folder}/CMakeLists.txt`, build);
  const commit = "git -c user.name=test -c user.email=test@localhost commit -qm fixture";
  execFileSync("sh", ["-ec", `git init -q; git add .; ${commit}; git bundle create -q bundle HEAD`], { cwd: folder });
  const { source } = await worker.sealSource({ bundle: await worker.upload(`${folder}/bundle`) });
  return { source, artifacts: ["out"] };
}

test("a build finds its packages in rounds, and a repeat returns the same rounds", async () => {
  const [request, told] = [{ build: await calculating(), requestId: "x".repeat(128) }, []];
  const built = await worker.build(request, { onRound: ({ number }) => told.push(number) });
  assert.deepEqual(told, [1, 2]);
  assert.equal(built.rounds[0].result.failure.cause, "missing-tool");
  assert.equal(built.rounds[1].execution, built.execution);
  assert.equal(await text(worker.download(built.files[0])), "42\n");
  const { keys } = await worker.listKeys();
  built.rounds.forEach(({ result }) => verifyResult(result, keys));
  assert.deepEqual((await worker.build(request)).rounds, built.rounds);
  const other = await refusal(worker.build({ ...request, build: { ...request.build, probe: true } }));
  assert.equal(other.code, "RequestConflict");
});

test("a build in a project fails with its true cause, and with every round", async () => {
  const build = await calculating('message(FATAL_ERROR "its own fault")');
  const error = await refusal(worker.build({ build, project: await newProject(), actor: "owner" }), BuildError);
  assert.equal(error.code, "configure-error");
  assert.match(error.message, /its own fault/);
  assert.equal(error.rounds[0].result.failure.cause, "missing-tool");
});
