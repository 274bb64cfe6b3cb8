// Renders through the real melt.

import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { before, test } from "node:test";

import {
  DesktopError,
  JobError,
  digest,
  validateDesktopExecutionRecord,
  verifyReceipt,
  verifyResult,
} from "@stillmade/worker";

import {
  CHECKOUT,
  EXAMPLES,
  MELT,
  Studio,
  clip,
  configure,
  ctl,
  darkColumns,
  enableMelt,
  fails,
  ffmpeg,
  framesIn,
  inGuest,
  lastFrameBytes,
  newProject,
  range,
  refusal,
  saved,
  toGuest,
  worker,
} from "./support.js";

const NEGATIVE = readFileSync(`${CHECKOUT}/packaging/examples/melt-render/negative.mlt`, "utf8");
const FIVE_TO_FOURTEEN = range(5, 14).map((it) => [it]);
const standing = async () => (await worker.listDesktopTools()).tools.find((it) => it.tool === MELT);

/** As Shotcut writes one: no consumer, a bin, and paths from another machine. */
const edit = (
  second,
  { filter = 'mlt_service="avfilter.negate"', length = 10 } = {},
) => `\ufeff<?xml version="1.0" encoding="utf-8"?>\r
<mlt root="C:\\Users\\Zoé\\Vidéos" producer="bin">\r
  <profile width="320" height="240" progressive="1" frame_rate_num="25" frame_rate_den="1" sample_aspect_num="1" sample_aspect_den="1" display_aspect_num="4" display_aspect_den="3"/>\r
  <chain id="unused"><property name="resource">never imported.mp4</property></chain>\r
  <playlist id="bin"><entry producer="unused"/></playlist>\r
  <chain id="-consumer $(x) é"><property name="resource">old.mov</property><property name="length">3</property><property name="mlt_service">avformat-novalidate</property></chain>\r
  <producer id="second" out="${length - 1}"><property name="length">${length}</property><property name="resource">${second}</property></producer>\r
  <playlist id="playlist0"><entry producer="-consumer $(x) é" in="0" out="9"/><entry producer="second" in="0" out="${length - 1}"/></playlist>\r
  <tractor id="timeline"><track producer="playlist0"/><filter ${filter}/></tractor>\r
</mlt>\r\n`;
const EDIT = { projectId: "edit", reader: "-consumer $(x) é", writer: "timeline" };

let studio;
before(async () => {
  studio = await Studio.open("melt-render", MELT);
  await studio.import("main", NEGATIVE);
  await studio.import("long", edit("color:red", { length: 100_000 }));
});

test("melt is off until the admin enables it, and live verified once it has passed", async () => {
  configure("");
  assert.match((await refusal(studio.render())).message, /ToolUnavailable.*\[desktop\] extensions/);
  enableMelt();
  assert.deepEqual([(await standing()).obstacle, (await standing()).liveVerified], [null, false]);
  const accepted = ctl("desktop", "accept", MELT);
  assert.equal(accepted.status, 0, accepted.failure?.message);
  assert.deepEqual([(await standing()).liveVerified, (await standing()).execution], [true, accepted.execution]);
});

test("frames 5 to 14 come back with the effect, and a downstream step gets the same video and receipt", async () => {
  enableMelt();
  const { project, keys, pkg } = studio;
  const own = async (value) => `own:${createHash("sha512").update(digest(value)).digest("base64")}`;
  const record = await studio.runPackage(studio.inputs(), { digest: own });
  const { outputs, desktopReceipt, workerReceipt } = record;
  const file = await saved(outputs.video);
  assert.deepEqual([framesIn(file), darkColumns(file)], [10, FIVE_TO_FOURTEEN]);
  const { frames, frameRate, width, codec, container } = outputs.video;
  assert.deepEqual([frames, frameRate, width, codec, container], [10, "25/1", 320, "h264", "mp4"]);

  const signed = verifyReceipt(workerReceipt, keys);
  const inputs = studio.inputs({ reader: "clip", writer: "out" });
  const fields = async (hash) => ({
    schemaVersion: 1,
    requestId: signed.predicate.requestId,
    packageDigest: await hash(pkg),
    inputDigest: await hash(inputs),
    outputDigest: await hash(outputs),
    tool: MELT,
    adapterVersion: 1,
    action: "project.render",
    executionId: signed.predicate.execution,
  });
  assert.deepEqual([desktopReceipt, signed.predicate.desktopReceipt], [await fields(own), await fields(digest)]);
  assert.equal(signed.predicate.profile, "linux-native-render-offline/1");
  assert.equal(
    await validateDesktopExecutionRecord(pkg, studio.inputs(), record, { digest: own, keys, project }),
    true,
  );

  const script = `import hashlib, json
given = json.load(open("/inputs/request.json"))["inputs"]["video"]
given["read"] = hashlib.sha256(open(given["path"], "rb").read()).hexdigest()
json.dump({"outputs": {"seen": given}}, open("result.json", "w"))`;
  const operation = {
    command: ["python3", "-c", script],
    inputs: { video: { type: "video" } },
    outputs: { seen: { type: "json" } },
  };
  const manifest = {
    formatVersion: 1,
    name: "next",
    runtime: "base",
    profile: "linux-native-offline/1",
    files: [],
    operations: { operation },
  };
  const connections = { video: { execution: desktopReceipt.executionId, port: "video" } };
  const run = { ...(await worker.sealPackage({ manifest, files: [] })), connections };
  const next = await worker.runApproved({ project, actor: "editor", development: true, run });
  const { asset, sha256, ...facts } = outputs.video;
  assert.deepEqual(next.outputs.seen, {
    ...facts,
    sha256,
    read: sha256,
    path: "/inputs/video.mp4",
    receipt: signed.digest,
  });
  assert.equal(verifyResult(next, keys).predicate.inputs, digest({ video: { asset, sha256 } }));

  await studio.import("main", `${NEGATIVE}\n`);
  assert.equal((await refusal(worker.runApproved({ project, actor: "editor", run }))).code, "ResultSuperseded");
});

test("a retained record holds only for its own package, inputs and outputs, and cannot be forged", async () => {
  enableMelt();
  const [{ pkg, keys, project, video }, inputs] = [studio, studio.inputs()];
  const record = await studio.runPackage(inputs);
  const refuses = async (words, ...given) => {
    const error = await refusal(validateDesktopExecutionRecord(...given), DesktopError);
    assert.match(error.message, new RegExp(`^DESKTOP_RECEIPT_INVALID.*${words}`));
  };
  const [other, receipt] = [{ video: { ...record.outputs.video, asset: randomUUID() } }, record.desktopReceipt];
  await refuses("packageDigest", { ...pkg, code: "" }, inputs, record);
  await refuses("inputDigest", pkg, { ...inputs, lastFrame: 15 }, record);
  await refuses("inputDigest", pkg, { ...inputs, video: { ...video, sha256: "0".repeat(64) } }, record);
  await refuses("outputDigest", pkg, inputs, { ...record, outputs: other });
  await refuses("needs its desktopReceipt", pkg, inputs, { outputs: record.outputs });
  await refuses("extra", pkg, inputs, { ...record, desktopReceipt: { ...receipt, extra: 1 } });
  await refuses("requestId", pkg, inputs, record, { requestId: randomUUID() });
  await refuses("is the input", pkg, inputs, {
    outputs: { video },
    desktopReceipt: { ...receipt, outputDigest: digest({ video }) },
  });
  await refuses("another project's", pkg, inputs, record, { keys, project: "other" });
  await refuses("no receipt", pkg, inputs, { ...record, skipped: true });
  assert.equal(await validateDesktopExecutionRecord(pkg, inputs, { skipped: true, outputs: { video } }), false);

  const forged = { ...record, outputs: other, desktopReceipt: { ...receipt, outputDigest: digest(other) } };
  await refuses("signed outputDigest", pkg, inputs, forged, { keys, project });
  await refuses("lacks the worker's", pkg, inputs, { ...forged, workerReceipt: undefined }, { keys });
  const payload = btoa(atob(record.workerReceipt.payload).replaceAll(receipt.outputDigest, digest(other)));
  await refuses(
    "changed after signing",
    pkg,
    inputs,
    { ...forged, workerReceipt: { ...record.workerReceipt, payload } },
    { keys },
  );
});

test("an editor's project finds its clips by the end of their paths, and its names stay data", async () => {
  enableMelt();
  ffmpeg(`-i ${clip()} -vf trim=start_frame=30,setpts=PTS-STARTPTS late.mp4`);
  await studio.import("edit", edit("D:\\Rushes\\Jour 2\\ÉTÉ.mp4"), {
    "jour 1/e\u0301te\u0301.mp4": clip(),
    "jour 2/e\u0301te\u0301.mp4": "late.mp4",
  });
  const { outputs } = await studio.render({ ...EDIT, firstFrame: 8, lastFrame: 11 });
  assert.deepEqual(darkColumns(await saved(outputs.video)), [[8], [9], [30], [31]]);
  await fails(studio.render({ ...EDIT, reader: "nobody" }), "unknown-reader", /no reader 'nobody'.*second/);
  await fails(studio.render({ ...EDIT, writer: "second" }), "unknown-writer", /timeline/);
  await fails(studio.render({ ...EDIT, reader: "unused" }), "unknown-reader", /does not lead to/);
});

test("a title is drawn with its picture, and a proxy and an effect that is off need no file", async () => {
  enableMelt();
  ffmpeg("-f lavfi -i color=white:size=80x240 -frames:v 1 white.png");
  const layout = `<kdenlivetitle width="320" height="240"><item type="QGraphicsPixmapItem" z-index="0">
    <position x="0" y="0"/><content url="/home/zoé/white.png"/></item></kdenlivetitle>`;
  const proxy =
    '<property name="kdenlive:proxy">p.mov</property><property name="kdenlive:originalurl">o.mp4</property>';
  const project = edit("p.mov")
    .replace("p.mov</property>", `$&${proxy}`)
    .replace("</playlist>\r\n  <tractor", '<entry producer="title" in="0" out="0"/>$&')
    .replace(
      "<chain",
      `<producer id="title" mlt_service="kdenlivetitle" xmldata='${layout.replaceAll("<", "&lt;")}'/>$&`,
    )
    .replace("</tractor>", '<filter mlt_service="avfilter.lut3d" av.file="gone.cube" disable="1"/>$&');
  await studio.import("edit", project, { "white.png": "white.png", "o.mp4": clip() });
  const { outputs } = await studio.render({ ...EDIT, firstFrame: 19, lastFrame: 20 });
  assert.deepEqual(darkColumns(await saved(outputs.video)), [[9], range(0, 9)]);
});

test("a repeated request gets the first one's result, until its document changes", async () => {
  enableMelt();
  const [{ pkg, keys }, inputs, requestId] = [studio, studio.inputs(), randomUUID()];
  const record = await studio.runPackage(inputs, { requestId });
  assert.deepEqual(await studio.runPackage(inputs, { requestId }), record);
  await refusal(studio.runPackage({ ...inputs, lastFrame: 15 }, { requestId }), DesktopError);
  await studio.import("main", `${NEGATIVE} `);
  await assert.rejects(validateDesktopExecutionRecord(pkg, inputs, record, { keys, worker }), /document has changed/);
  const stop = new AbortController();
  const approve = () => new Promise(() => setImmediate(() => stop.abort()));
  await assert.rejects(studio.runPackage(inputs, { approve, signal: stop.signal }), { name: "AbortError" });
});

test("what melt would hide behind exit 0 fails with its cause", async () => {
  enableMelt();
  const whole = readFileSync(clip());
  const exitsZero = `cd /work; melt -silent /app/p.mlt in=5 out=14 -consumer avformat:out.mp4 threads=1; test -s out.mp4`;
  const files = [{ path: "p.mlt", text: edit("/gone/b.mp4") }];
  await worker.run({ exec: { runtime: "media", files, command: ["sh", "-ec", exitsZero] } });
  const [late, table] = [{ firstFrame: 45, lastFrame: 54 }, 'mlt_service="avfilter.lut3d" av.file="/luts/t.cube"'];
  for (const [text, assets, code, words, changes] of [
    [edit("/gone/b.mp4"), {}, "clip-missing", /'\/gone\/b.mp4'/],
    [edit("/gone/b.mp4"), { "x/b.mp4": whole, "y/b.mp4": whole }, "clip-ambiguous", /'x\/b.mp4' or 'y\/b.mp4'/],
    [edit("b.mp4"), { "b.mp4": whole.subarray(0, -300) }, "clip-damaged", /truncated/],
    [edit("b.mp4"), { "b.mp4": new Uint8Array() }, "clip-damaged", /empty/],
    [edit("b.png"), { "b.png": Buffer.from("no picture") }, "clip-damaged", /cannot open the clip/],
    [edit("b.mp4"), { "b.mp4": whole.subarray(0, -lastFrameBytes(clip())) }, "clip-damaged", /truncated/],
    [
      edit("b.mp4", { length: 60 }),
      { "b.mp4": whole },
      "wrong-frame-count",
      /frame 39, and the timeline needs 59/,
      late,
    ],
    [
      edit("color:red", { filter: 'mlt_service="frei0r.none"' }),
      {},
      "document-invalid",
      /lacks the effect 'frei0r.none'/,
    ],
    [
      edit("color:red", { filter: table }),
      { "t.cube": Buffer.from("no table") },
      "render-failed",
      /lut3d.*Cannot init/,
    ],
    [edit("color:red"), {}, "wrong-frame-count", /0 to 19, and 20/, { firstFrame: 20, lastFrame: 20 }],
    [edit("color:red").slice(0, -40), {}, "document-invalid", /line \d+/],
  ]) {
    await studio.import("edit", text, assets);
    await fails(studio.render({ ...EDIT, ...changes }), code, words);
  }
});

test("a clip is checked by its content, whatever its name", async () => {
  enableMelt();
  const made = (line, name) => {
    ffmpeg(line, name);
    return readFileSync(name);
  };
  const [picture, sound] = ["-f lavfi -i testsrc2=s=320x240:r=25:d=1", "-f lavfi -i sine=d=2"];
  const clips = {
    "00001.MTS": made(`${picture} -c:v mpeg2video -f mpegts -mpegts_m2ts_mode 1`, "whole.m2ts"),
    "b.ts": made(picture, "whole.ts"),
    "b.mpg": made(picture, "whole.mpg"),
    "b.aac": made(sound, "whole.aac"),
    "b.opus": made(sound, "whole.opus"),
    "b.jpg": made(`${picture} -frames:v 1`, "whole.jpg"),
    nameless: readFileSync(clip()),
  };
  for (const [name, whole] of Object.entries(clips)) {
    // A program stream can end with up to 2 KiB of padding.
    await studio.import("edit", edit(name), { [name]: whole.subarray(0, name === "b.mpg" ? -3000 : -100) });
    await fails(studio.render(EDIT), "clip-damaged", /truncated/);
  }
  // A whole clip passes that check, and is then held to its real length.
  await studio.import("edit", edit("00001.MTS", { length: 60 }), { "00001.MTS": clips["00001.MTS"] });
  await fails(studio.render({ ...EDIT, firstFrame: 45, lastFrame: 54 }), "wrong-frame-count", /timeline needs 59/);
});

test("progress comes by frame, and a cancellation, a revocation or a new document stops the render", async () => {
  enableMelt();
  const inputs = studio.inputs({ ...EDIT, projectId: "long", firstFrame: 0, lastFrame: 99_999 });
  const { project } = studio;
  const assets = await worker.listAssets({ project });
  const midway = (action) => {
    const seen = new Set();
    return ({ job: { progress, execution } }) => {
      if (progress?.done && seen.size < 3 && seen.add(progress.done).size === 3) {
        assert.equal(progress.total, 100_000);
        action(execution);
      }
    };
  };

  const stop = new AbortController();
  const reason = await refusal(
    studio.runPackage(inputs, { signal: stop.signal, onProgress: midway((it) => stop.abort(new Error(it))) }),
    Error,
  );
  const { result } = (await worker.getJob({ execution: reason.message })).job;
  assert.deepEqual([result.outcome, result.desktopReceipt], ["cancelled", null]);
  assert.match(result.stdout.text, /^frame 0\nframe 1\nframe 2\n/);

  let grant;
  const approve = async ({ terms }) => (grant = await worker.grant({ project, actor: "editor", terms }));
  await fails(
    studio.runPackage(inputs, { approve, onProgress: midway(() => worker.revokeGrant({ grant })) }),
    "grant-revoked",
    /revoked/,
  );
  assert.equal((await refusal(studio.runPackage(inputs, { approve: () => grant }))).parameters.cause, "grant-revoked");

  const onProgress = midway(() => studio.import("long", edit("color:blue", { length: 100_000 })));
  assert.match((await refusal(studio.runPackage(inputs, { onProgress }), JobError)).message, /has a new revision/);
  assert.equal(inGuest("pgrep -x melt || true"), "");
  assert.deepEqual(await worker.listAssets({ project }), assets);
});

test("a grant covers one document, one project's assets and an interactive plan", async () => {
  enableMelt();
  const [{ project, video }, request] = [studio, studio.request()];
  const { terms } = await worker.prepare({ project, desktop: request.desktop });
  const under = async (changes) =>
    worker.run({
      ...request,
      grant: await worker.grant({ project, actor: "editor", terms: { ...terms, ...changes } }),
    });
  assert.match((await refusal(under({ permissions: ["asset.read", "asset.write"] }))).message, /lacks native.tools/);
  await studio.import("main", `${NEGATIVE}\n\n`);
  assert.match((await refusal(under())).message, /another document/);

  const theirs = await worker.importMedia({ project: await newProject(), content: clip(), mimeType: "video/mp4" });
  assert.equal((await refusal(studio.render({ video: theirs }))).parameters.kind, "asset");
  assert.equal(
    (await refusal(worker.runApproved({ ...request, project: await newProject() }))).parameters.kind,
    "asset",
  );
  assert.equal((await refusal(studio.render({ projectId: "none" }))).parameters.kind, "document");
  for (const [changes, words] of [
    [{ video: { asset: video.asset } }, /video: it lacks the "sha256"/],
    [{ video: { ...video, sha256: "0".repeat(64) } }, /video: the asset's sha256 is/],
    [{ firstFrame: -1 }, /firstFrame: a frame is from 0/],
    [{ lastFrame: 4 }, /lastFrame: it is before the first/],
    [{ reader: "a\nb" }, /reader: .*no control character/],
    [{ projectId: undefined }, /projectId: missing/],
  ]) {
    assert.match((await refusal(studio.render(changes))).message, words);
  }

  const before = await worker.listJobs({ project });
  for (const plan of ["local", "independent", "background"]) {
    assert.equal(
      (await refusal(worker.runApproved(studio.request({}, { plan }), { terms }))).parameters.cause,
      "approval-required",
    );
    assert.equal(
      (await refusal(studio.runPackage(studio.inputs(), { plan }), DesktopError)).code,
      "DESKTOP_APPROVAL_REQUIRED",
    );
  }
  assert.equal(
    (await refusal(studio.runPackage(studio.inputs(), { approve: () => false }), DesktopError)).code,
    "DESKTOP_APPROVAL_REQUIRED",
  );
  assert.deepEqual(await worker.listJobs({ project }), before);
});

test("stillmadectl imports, renders and previews, and a preview is no output", async () => {
  enableMelt();
  toGuest(clip());
  const [folder, project] = [`${EXAMPLES}/melt-render`, `--project=${studio.project}`];
  assert.equal(ctl("desktop", "import", `${folder}/negative.mlt`, "--tool", MELT, project).projectId, "negative");
  const inputs = [project, "--input=projectId=negative", "--input-file=video=clip.mp4"];
  const frames = ["--input=firstFrame=5", "--input=lastFrame=14"];
  const rendered = ctl("desktop", "render", folder, ...inputs, ...frames, "--out=rendered");
  assert.deepEqual(darkColumns(await saved(rendered.outputs.video)), FIVE_TO_FOURTEEN);
  assert.equal(ctl("receipt", "verify", "rendered/receipt.json", "--outputs=rendered").status, 0);

  const preview = ctl("package", "preview", folder, ...inputs, ...frames);
  assert.deepEqual([preview.status, preview.outputs, preview.assets, preview.desktopReceipt], [0, {}, [], null]);
  assert.deepEqual(
    [framesIn(await saved(preview.files[0])), verifyResult(preview, studio.keys).predicate.claim],
    [10, "preview"],
  );
  const connections = { video: { execution: preview.execution, port: "video" } };
  assert.match(
    (await refusal(worker.runApproved(studio.request({ video: undefined }, { connections })))).message,
    /returned nothing/,
  );

  const { execution, tests, liveVerified } = ctl("package", "test", folder, ...inputs);
  assert.deepEqual([execution, tests, liveVerified], ["run", 1, false]);
  inGuest("stillmadectl gc --keep-uploads 0; stillmadectl backup store.tar; stillmadectl fsck");
});
