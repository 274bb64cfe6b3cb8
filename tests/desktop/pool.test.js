// The client under load: its pool of connections, and a worker that is busy.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Worker } from "@stillmade/worker";

import { ffmpeg, inGuest, newProject, range, refusal, worker } from "./support.js";

/** A way to the worker that counts its connections. */
async function counted(context) {
  const way = { connections: 0, open: [] };
  const server = createServer((near) => {
    way.connections++;
    way.open.push(near);
    const far = connect(process.env.STILLMADE_SOCKET);
    near.on("error", () => {}).on("close", () => far.destroy());
    near.pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  await once(server.listen(`${randomUUID()}.sock`), "listening");
  context.after(() => server.close());
  return Object.assign(way, { worker: new Worker({ socket: server.address() }) });
}

test("pool: many calls at once share a few connections, and each gets its own answer", async (context) => {
  const way = await counted(context);
  const names = range(1, 500).map((it) => `absent ${it}`);
  const refusals = await Promise.all(names.map((project) => refusal(way.worker.getProject({ project }))));
  assert.deepEqual(
    refusals.map((it) => it.parameters.name),
    names,
  );
  const blobs = await Promise.all(range(1, 40).map(() => way.worker.putBlob({ base64: "AAAA".repeat(50_000) })));
  assert.equal(new Set(blobs.map((it) => it.blob)).size, 1);
  assert.ok(way.connections < 200, `${way.connections} connections`);
});

test("pool: a connection that the worker has closed costs no call", async () => {
  await worker.describe();
  inGuest("systemctl restart stillmade-broker");
  assert.ok((await worker.describe()).runtimes.length);
});

test("pool: if an idle connection ends under a call, only a repeatable call is sent again", async (context) => {
  const way = await counted(context);
  const endAtNextCall = () =>
    way.open.splice(0).forEach((it) => it.unpipe().resume().once("data", it.destroy.bind(it, null)));
  await way.worker.describe();
  endAtNextCall();
  assert.ok((await way.worker.describe()).runtimes.length);
  assert.equal(way.connections, 2);
  endAtNextCall();
  await assert.rejects(way.worker.putBlob({ base64: "AAAA" }), { name: "ConnectionError", wasSent: true });
});

test("pool: a call waits out Busy, unless its signal or busySeconds ends the wait", async () => {
  const job = { exec: { command: ["echo", "taken"] } };
  inGuest("stillmadectl drain");
  const waiting = worker.run(job);
  try {
    assert.equal((await refusal(new Worker({ busySeconds: 0 }).submit(job))).code, "Busy");
    await assert.rejects(worker.run(job, { signal: AbortSignal.timeout(1000) }), { name: "TimeoutError" });
  } finally {
    inGuest("stillmadectl drain --resume");
  }
  assert.equal((await waiting).stdout.text, "taken\n");
});

test("pool: a short clip and an image are decoded while another project's videos are", async () => {
  ffmpeg("-f lavfi -i color=size=1280x720:duration=40 -preset ultrafast long.mp4");
  ffmpeg("-f lavfi -i color=size=64x64:duration=0.2 short.mp4");
  ffmpeg("-f lavfi -i color=size=64x64 -frames:v 1 tiny.png");
  const [busy, project] = [await newProject(), await newProject()];
  const media = { blob: await worker.upload("long.mp4"), mimeType: "video/mp4" };
  const slow = () => worker.submit({ project: busy, media, ceilings: { cpuPercent: 10 } });
  const holders = [await slow(), await slow()];
  const states = () => Promise.all(holders.map(async (it) => (await worker.getJob(it)).job.state));
  try {
    while (!(await states()).includes("running")) {
      await setTimeout(100);
    }
    assert.equal((await worker.importMedia({ project, content: "tiny.png", mimeType: "image/png" })).width, 64);
    assert.equal((await worker.importMedia({ project, content: "short.mp4", mimeType: "video/mp4" })).frames, 5);
    assert.deepEqual(await states(), ["running", "queued"]);
  } finally {
    await Promise.all(holders.map((it) => worker.cancel(it)));
  }
});
