// The client by itself: its types, its transports, its streams, and the manual's example.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import { ConnectionError, JobError, ReceiptError, Worker, verifyReceipt, verifyResult } from "@stillmade/worker";

import {
  CHECKOUT,
  EXAMPLES,
  SSH,
  clip,
  configure,
  darkColumns,
  enableMelt,
  inGuest,
  newProject,
  range,
  refusal,
  worker,
} from "./support.js";

const MIB = 1 << 20;
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** A way to the worker that breaks each connection once it has carried so much. */
async function unreliable(context, limit) {
  const way = { carried: 0, breaks: 0 };
  const server = createServer((near) => {
    const far = connect(process.env.STILLMADE_SOCKET);
    let count = 0;
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from
        .on("error", () => {})
        .on("close", () => to.end())
        .pipe(to);
      from.on("data", ({ length }) => {
        way.carried += length;
        if (count <= limit && (count += length) > limit) {
          way.breaks++;
          [near, far].forEach((it) => it.unpipe().destroy());
        }
      });
    }
  });
  await once(server.listen(`${randomUUID()}.sock`), "listening");
  context.after(() => server.close());
  return Object.assign(way, { worker: new Worker({ socket: server.address() }) });
}

test("it has no dependency, every method of the installed worker, and types that hold a caller to them", () => {
  assert.equal(JSON.parse(readFileSync("node_modules/@stillmade/worker/package.json")).dependencies, undefined);
  const served = inGuest("varlinkctl introspect /run/stillmade/worker.sock io.stillmade.Worker");
  const methods = Array.from(served.matchAll(/^method (\w)(\w+)/gm), ([, first, rest]) => first.toLowerCase() + rest);
  assert.ok(methods.length > 60);
  assert.deepEqual(
    methods.filter((it) => typeof worker[it] !== "function"),
    [],
  );
  const tools = `${CHECKOUT}/protocol/clients/node/node_modules`;
  const options = `--strict --noEmit --module node16 --target es2022 --types node --typeRoots`;
  execFileSync(`${tools}/.bin/tsc`, [...options.split(" "), `${tools}/@types`, "caller.ts"], { stdio: "inherit" });
});

test("the first integration in the manual is under 30 lines, and runs", () => {
  enableMelt();
  const [, program] = /```js\n(.*?)```/s.exec(readFileSync(`${CHECKOUT}/docs/host.md`, "utf8"));
  assert.ok(program.trimEnd().split("\n").length < 30);
  writeFileSync("first.js", program);
  writeFileSync("worker.pub", inGuest("stillmadectl receipt key"));
  writeFileSync(
    "render.json",
    inGuest('stillmadectl package pack "$1" --out render.json >&2; cat render.json', `${EXAMPLES}/melt-render`),
  );
  copyFileSync(`${CHECKOUT}/packaging/examples/melt-render/negative.mlt`, "negative.mlt");
  clip();
  execFileSync(process.execPath, ["first.js"], { timeout: 300_000 });
  assert.deepEqual(
    darkColumns("result.mp4"),
    range(5, 14).map((it) => [it]),
  );
});

test("over SSH it takes a library from its URL to a package to a typed result", async (context) => {
  configure("");
  const host = spawn("ssh", [...SSH, "worker", "PYTHONPATH=/var/tmp/support python3 /var/tmp/serve_library.py"], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const ended = once(host, "exit");
  context.after(() => host.stdin.end() && ended);
  const url = String(await Promise.race([once(host.stdout, "data"), ended])).trim();

  const remote = new Worker({ ssh: "worker", sshOptions: SSH });
  const { keys } = await remote.listKeys();
  const { source } = (await remote.run({ fetch: { url } })).fetched.sealed;
  const [stages, library] = [new Set(), "libinih.so.0"];
  const build = { source, definitions: { with_INIReader: "false" }, artifacts: [library] };
  const built = await remote.run({ build }, { onProgress: ({ job }) => stages.add(job.stage) });
  assert.ok(stages.has("compile"));

  const script = `import ctypes, json
found = {}
@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_char_p] * 4)
def entry(_, section, name, value):
    found[f"{section.decode()}.{name.decode()}"] = value.decode()
    return 1
text = json.load(open("/inputs/request.json"))["inputs"]["text"]
line = ctypes.CDLL("/app/${library}").ini_parse_string(text.encode(), entry, None)
json.dump({"outputs": {"entries": found, "badLine": line}}, open("result.json", "w"))`;
  const parse = {
    command: ["python3", "-c", script],
    inputs: { text: { type: "text" } },
    outputs: { entries: { type: "json" }, badLine: { type: "integer" } },
  };
  const manifest = {
    formatVersion: 1,
    name: "inih",
    runtime: "base",
    profile: "linux-native-offline/1",
    files: [library],
    operations: { parse },
  };
  const files = [{ path: library, blob: built.files[0].sha256 }];
  const sealed = await remote.sealPackage({
    manifest: { ...manifest, build: verifyResult(built, keys).digest },
    files,
  });

  remote.close();
  const parsed = await remote.run({
    development: true,
    run: { ...sealed, inputs: { text: "[été]\nsky = bleu\nnonsense\n" } },
  });
  assert.deepEqual(parsed.outputs, { entries: { "été.sky": "bleu" }, badLine: 3 });
  assert.equal(verifyResult(parsed, keys).predicate.source.url, url);
  assert.throws(() => verifyResult({ ...parsed, outputs: {} }, keys), ReceiptError);
  assert.throws(() => verifyReceipt(parsed.receipt, []), /pinned/);
  const lost = new Worker({ ssh: "worker", sshOptions: [...SSH, "-l", "nobody"] });
  assert.match((await refusal(lost.describe(), ConnectionError)).message, /Permission denied/);
});

test("an upload and a download go on where a broken connection left off", async (context) => {
  const [bytes, way] = [randomBytes(24 * MIB + 5), await unreliable(context, 10 * MIB)];
  writeFileSync("large", bytes);
  assert.equal(await way.worker.upload("large"), sha256(bytes));
  assert.ok(way.breaks >= 2 && way.carried < 2 * bytes.length, JSON.stringify(way));
  Object.assign(way, { breaks: 0 });
  assert.ok(bytes.equals(await buffer(way.worker.download(sha256(bytes)))));
  assert.equal(way.breaks, 2);

  // The first of these stalls, and its connection stays open.
  const [stop, resume, other] = [new AbortController(), randomUUID(), randomBytes(12 * MIB)];
  let stall;
  const stalled = new Promise((resolve) => (stall = resolve));
  async function* open() {
    yield other.subarray(0, 11 * MIB);
    stall();
    await once(stop.signal, "abort");
  }
  const first = refusal(worker.upload({ length: other.length, open }, { resume, signal: stop.signal }), Error);
  await stalled;
  assert.match((await refusal(worker.upload(bytes, { resume }))).message, /that upload has 12582912 bytes/);
  assert.equal(await worker.upload(other, { resume }), sha256(other));
  stop.abort();
  await first;

  assert.equal(
    await worker.upload({ length: 3, stream: Readable.from([Buffer.from("ab"), Buffer.from("c")]) }),
    sha256("abc"),
  );
  await refusal(worker.upload({ length: 4, stream: [Buffer.from("abc")] }), RangeError);
  inGuest('printf abd > "/var/lib/stillmade/projects/blobs-v1/$1"', sha256("abc"));
  await refusal(buffer(worker.download(sha256("abc"))), ReceiptError);
  await worker.upload(Buffer.from("abc"));
  assert.equal(inGuest("ls -A /var/lib/stillmade/projects/incoming"), "");
});

test("progress and events outlast a restart of the broker, and errors are typed", async () => {
  const project = await newProject();
  const { execution } = await worker.submit({ exec: { command: ["sh", "-c", "echo é; sleep 50"] } });
  const events = worker.projectEvents({ project });
  const next = events.next();
  let [printed, result] = ["", null];
  for await (const update of worker.progress(execution)) {
    [printed, result] = [printed + (update.stdout ?? ""), update.job.result];
    if (update.stdout) inGuest("systemctl restart stillmade-broker");
  }
  assert.deepEqual([printed, result.outcome], ["é\n", "interrupted"]);
  await worker.runApproved({ project, actor: "editor", exec: { command: ["true"] } });
  assert.equal((await next).value.event, "grant-created");
  await events.return();

  const failed = await refusal(worker.run({ exec: { command: ["false"] } }), JobError);
  assert.deepEqual([failed.outcome, failed.code], ["failed", "exit-status"]);
  assert.deepEqual((await refusal(worker.getProject({ project: "none" }))).parameters, {
    kind: "project",
    name: "none",
  });
  const absent = new Worker({ socket: "none.sock" });
  assert.equal((await refusal(absent.describe(), ConnectionError)).wasSent, false);
  const sleep = { exec: { command: ["sleep", "50"] } };
  await assert.rejects(absent.run(sleep, { signal: AbortSignal.timeout(200) }), { name: "TimeoutError" });
  const thrown = await refusal(worker.run(sleep, { onProgress: ({ job }) => assert.fail(job.execution) }), Error);
  assert.equal((await worker.getJob({ execution: thrown.message })).job.result.outcome, "cancelled");
  await assert.rejects(
    worker.projectEvents({ project: await newProject() }, { signal: AbortSignal.timeout(200) }).next(),
    { name: "TimeoutError" },
  );
});
