// Desktop packages: their forms, their rules, and the checks that need no executor.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import {
  DESKTOP_TOOLS,
  DesktopError,
  assertMayRun,
  desktopInvocation,
  desktopOutputs,
  digest,
} from "@stillmade/worker";

import { EXAMPLES, configure, ctl, example, guest, inGuest, newProject, refusal, toGuest, worker } from "./support.js";

const PACKAGE = { ...example("natron-render"), code: "// é\r\nreturn { video: input.video };\r\n" };
const INPUTS = { projectId: "p", video: { asset: "a", sha256: "b" }, firstFrame: 1, lastFrame: 2 };
const seal = async (request) => (await worker.sealDesktopPackage(request)).package;
const asNotepadSaves = (value) => `\ufeff${JSON.stringify(value, null, 4).replaceAll("\n", "\r\n")}\r\n`;

function changed(change) {
  const copy = structuredClone(PACKAGE);
  change(copy);
  return copy;
}

function offline(...words) {
  const { status, stdout } = guest('STILLMADE_SOCKET=/nowhere stillmadectl --json package "$@"', ...words);
  return { status, ...JSON.parse(stdout) };
}

test("every form has one digest, and the offline checks claim nothing", async () => {
  const folder = "blocks/mon bloc é";
  mkdirSync(`${folder}/src`, { recursive: true });
  for (const [path, text] of Object.entries({
    "manifest.json": asNotepadSaves(PACKAGE.manifest),
    "README.md": "not part of it",
    "src/.DS_Store": "\0",
    "src/code.js": PACKAGE.code,
    "src/desktop.json": asNotepadSaves(PACKAGE.desktop),
    "src/tests.json": JSON.stringify(PACKAGE.tests),
  })) {
    writeFileSync(`${folder}/${path}`, text);
  }
  writeFileSync("block.json", asNotepadSaves(Object.fromEntries(Object.entries(PACKAGE).reverse())));
  execFileSync("python3", ["-m", "zipfile", "-c", "block.zip", folder]);
  execFileSync("tar", ["-C", folder, "-czf", "block.tgz", "."]);
  toGuest("blocks", "block.json", "block.zip", "block.tgz");
  inGuest(
    "cd blocks; git init -q; git add .; git -c user.name=fixture -c user.email=fixture@example.org commit -qm Block",
  );

  const expected = digest(PACKAGE);
  const report = {
    status: 0,
    package: expected,
    tool: "org.natron.Natron",
    execution: "not-run",
    tests: 0,
    fixtureContracts: 1,
    liveVerified: false,
    reviewRequired: true,
  };
  for (const words of [
    ["validate", folder],
    ["validate", "block.zip"],
    ["test", "block.json"],
    ["pack", "block.tgz", "--out=packed.json"],
  ]) {
    assert.deepEqual(offline(...words), report);
  }
  assert.equal(inGuest("sha256sum packed.json").slice(0, 64), expected);
  assert.equal(await seal({ definition: PACKAGE }), expected);
  assert.equal(await seal({ archive: await worker.upload("block.zip") }), expected);
  inGuest('echo uncommitted >> "$1/src/code.js"', folder);
  assert.equal(ctl("package", "seal", "blocks", "--commit=HEAD", "--subdir=mon bloc é").package, expected);
  assert.notEqual(offline("validate", folder).package, expected);
  assert.deepEqual(offline("validate", `${EXAMPLES}/natron`), {
    ...report,
    package: null,
    tool: null,
    fixtureContracts: 0,
  });

  writeFileSync("bad.json", JSON.stringify(changed((it) => delete it.tests[0].input.lastFrame)));
  toGuest("bad.json");
  assert.equal(offline("test", "bad.json").parameters.field, "tests[0].input.lastFrame");
});

test("a preview never passes without its executor", async () => {
  assert.equal(offline("preview", `${EXAMPLES}/melt-render`).status, 3);
  configure("");
  const { status, error } = ctl("package", "preview", `${EXAMPLES}/melt-render`);
  assert.deepEqual([status, error], [2, "io.stillmade.Worker.ToolUnavailable"]);
});

test("the worker and the client hold a package to the same rules", async () => {
  for (const [field, change] of [
    ["manifest.state", (it) => (it.manifest.state = { count: 0 })],
    ["manifest.runtime", (it) => (it.manifest.runtime = "native")],
    ["manifest.platforms", (it) => it.manifest.platforms.push("web")],
    ["manifest.permissions.desktop", (it) => (it.manifest.permissions.desktop = [])],
    ["manifest.desktopTools", (it) => (it.manifest.desktopTools[0].adapterVersion = 2)],
    ["desktop.schemaVersion", (it) => (it.desktop.schemaVersion = 2)],
    ["desktop.tool", (it) => (it.desktop.tool = "/bin/sh")],
    ["desktop.action", (it) => (it.desktop.action = "project.open")],
    ...["command", "executable", "env", "script"].map((key) => [`desktop.${key}`, (it) => (it.desktop[key] = "x")]),
    ["desktop.arguments.reader", (it) => (it.desktop.arguments.reader = "Read1")],
    ["desktop.arguments.reader", (it) => (it.desktop.arguments.reader = { value: "Read1" })],
    ["desktop.arguments.reader", (it) => (it.desktop.arguments.reader.default = "Read1")],
    ["desktop.arguments.reader", (it) => delete it.manifest.inputs.reader],
    ["desktop.arguments.path", (it) => (it.desktop.arguments.path = { input: "reader" })],
    ["desktop.arguments.writer", (it) => delete it.desktop.arguments.writer],
    ["desktop.arguments.input", (it) => (it.manifest.inputs.video.type = "image")],
    ["desktop.arguments.lastFrame", (it) => (it.manifest.inputs.lastFrame.type = "number")],
    ["desktop.outputs.log", (it) => (it.manifest.outputs.log = { type: "text" })],
    ["desktop.outputs.video", (it) => (it.desktop.outputs.video = "input")],
    ["desktop.outputs.video", (it) => (it.manifest.outputs.video.type = "image")],
  ]) {
    assert.equal((await refusal(seal({ definition: changed(change) }))).parameters.field, field);
    assert.throws(
      () => desktopInvocation(changed(change), INPUTS),
      (it) => it.message.startsWith(`DESKTOP_PACKAGE_INVALID: ${field}:`),
    );
  }
  const listed = (await worker.listDesktopTools()).tools;
  assert.deepEqual(
    new Map(
      listed.map((it) => [
        it.tool,
        { adapterVersion: it.adapterVersion, action: it.action, arguments: it.arguments, results: it.results },
      ]),
    ),
    DESKTOP_TOOLS,
  );

  const { video, ...others } = INPUTS;
  assert.deepEqual(desktopInvocation(PACKAGE, INPUTS), {
    tool: "org.natron.Natron",
    adapterVersion: 1,
    operation: "tool.project.render",
    arguments: { ...others, input: video, reader: "Read1", writer: "Write1" },
    outputs: { video: "asset" },
  });
  assert.throws(() => desktopInvocation(PACKAGE, others), /the input video is missing/);
  assert.deepEqual(desktopOutputs(PACKAGE, { asset: video, more: 1 }), { video });
  assert.throws(() => desktopOutputs(PACKAGE, { asset: "https://example.org/a.mp4" }), DesktopError);
});

test("every other route refuses one, and a legacy package is told what it needs", async () => {
  const [sealed, project] = [await seal({ definition: PACKAGE }), await newProject()];
  const legacy = changed((it) => delete it.desktop);
  for (const [attempt, words] of [
    [() => worker.submit({ run: { package: sealed } }), /only as a desktop action/],
    [() => worker.open({ project, placement: "one", package: sealed }), /only as a desktop action/],
    [() => worker.sealPackage({ manifest: PACKAGE.manifest, files: [] }), /only as a desktop action/],
    [
      () => worker.sealPackage({ manifest: { permissions: { desktop: ["native.tools"] } }, files: [] }),
      /only as a desktop action/,
    ],
    [() => seal({ definition: legacy }), /needs a new, mapped release/],
  ]) {
    const { parameters } = await refusal(attempt());
    assert.equal(parameters.code, "DESKTOP_EXECUTION_REQUIRED");
    assert.match(parameters.reason, words);
  }
  assert.equal(ctl("run", `${EXAMPLES}/natron-render`).parameters.code, "DESKTOP_EXECUTION_REQUIRED");
  assert.throws(() => assertMayRun(PACKAGE, { plan: "interactive" }), { code: "DESKTOP_EXECUTION_REQUIRED" });
  assert.throws(() => assertMayRun(legacy, { plan: "interactive", desktop() {} }), /mapped release/);
  assertMayRun({ manifest: {} }, { plan: "background" });

  writeFileSync("legacy.json", asNotepadSaves(legacy));
  toGuest("legacy.json");
  assert.match(offline("pack", "legacy.json", "--out=legacy.json").message, /mapped release/);
  assert.equal(inGuest("cat legacy.json"), readFileSync("legacy.json", "utf8"));
});

test("Rust and Node agree on the digests of generated JSON", async () => {
  let state = 2027;
  const random = () => (state = (state * 48271) % 0x7fffffff) / 0x7fffffff;
  const pick = (list) => list[Math.floor(random() * list.length)];
  const many = (make, most) => Array.from({ length: Math.floor(random() * most) }, make);
  const letters = [...'aZ019 "\\/\b\f\n\r\t\0\x1f\x7f\x80é€\u2028\ufb33\ufeff\uffff😀𝒳', "e\u0301", "__proto__"];
  const edges = [
    0,
    -0,
    1e21,
    1e21 - 1e5,
    1e-6,
    1e-7,
    5e-324,
    Number.MAX_VALUE,
    2 ** 53,
    2 ** 53 + 2,
    2 ** 63,
    2 ** 64,
    -(2 ** 63),
    0.1 + 0.2,
    1 / 3,
    333333333.3333332,
    1424953923781206 + 0.25,
  ];
  const anyDouble = () =>
    new Float64Array(Uint32Array.from([0, 0], () => random() * 2 ** 32).buffer).find(Number.isFinite) ?? 1;
  const word = () => many(() => pick(letters), 4).join("");
  const scalars = [
    word,
    anyDouble,
    () => pick(edges),
    () => Math.round(random() * 10 ** Math.floor(random() * 22)),
    () => pick([null, true, false]),
  ];
  const value = (depth) =>
    pick([...scalars, ...(depth ? [() => many(() => value(depth - 1), 6), () => object(depth - 1)] : [])])();
  const object = (depth) => Object.fromEntries(many(() => [word(), value(depth)], 12));
  for (let round = 0; round < 40; round++) {
    const definition = { ...PACKAGE, edges, data: Array.from({ length: 100 }, () => object(3)) };
    assert.equal(await seal({ definition }), digest(definition), `round ${round}`);
  }
  for (const impossible of [NaN, "\ud800", { "\udc00": 1 }, 1n]) {
    assert.throws(() => digest([impossible]), TypeError);
  }
});
