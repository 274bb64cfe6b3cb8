// What the tests share. They run outside the checkout, against the client's installed tarball.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createWriteStream, existsSync, readFileSync, readdirSync } from "node:fs";
import { pipeline } from "node:stream/promises";

import { JobError, Worker, WorkerError, createDesktopExecutor, digest } from "@stillmade/worker";

export const { STILLMADE_CHECKOUT: CHECKOUT, STILLMADE_VM: VM } = process.env;
export const [MELT, NATRON] = ["org.mltframework.melt", "org.natron.Natron"];
export const EXAMPLES = "/usr/share/stillmade/examples";
export const SSH = ["-F", `${VM}/ssh_config`, "-i", `${VM}/key`, `-oUserKnownHostsFile=${VM}/known_hosts`];
export const worker = new Worker();
const LIMIT = { timeout: 300_000, maxBuffer: 1 << 28 };

/** Root's shell in the guest. Each further argument is `$1`, `$2` and so on. */
export function guest(script, ...words) {
  const line = ["sh", "-ec", script, "-", ...words].map((it) => `'${String(it).replaceAll("'", "'\\''")}'`).join(" ");
  const shared = ["-oControlMaster=auto", `-oControlPath=${VM}/control`, "-oControlPersist=20"];
  return spawnSync("ssh", [...SSH, ...shared, "worker", line], { ...LIMIT, encoding: "utf8" });
}

export function inGuest(script, ...words) {
  const { status, stdout, stderr } = guest(script, ...words);
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

export function toGuest(...files) {
  execFileSync("scp", ["-qr", ...SSH, ...files, "worker:"], LIMIT);
}

export function ctl(...words) {
  const { status, stdout, stderr } = guest('exec stillmadectl --json "$@"', ...words);
  return { status, ...JSON.parse(stdout || assert.fail(stderr)) };
}

export function configure(text) {
  const script = `file=/etc/stillmade/worker.toml; [ "$(cat $file)" != "$1" ] || exit 0
    printf '%s\\n' "$1" > $file; systemctl reset-failed; systemctl restart stillmade-supervisor stillmade-broker`;
  inGuest(script, text);
}

export const enableMelt = () => configure(`[desktop]\nextensions = ["${MELT}"]`);

/** The host's own FFmpeg, which is another release than the worker's. */
export function ffmpeg(line, ...files) {
  return execFileSync("ffmpeg", ["-nostdin", "-v", "error", "-y", ...line.split(" "), ...files], LIMIT);
}

export const COLUMNS = 40;
/** Frame N is black, with a white bar in column N. */
export const BARS = `-f lavfi -i color=size=320x240:rate=25,format=yuv420p,geq=lum='16+219*eq(floor(X/8),N)':cb=128:cr=128`;

export function clip() {
  if (!existsSync("clip.mp4")) {
    ffmpeg(`${BARS} -frames:v ${COLUMNS} -movflags faststart clip.mp4`);
  }
  return "clip.mp4";
}

export async function saved(file, name = `${randomUUID()}.video`) {
  await pipeline(worker.download(file), createWriteStream(name));
  return name;
}

export function framesIn(file) {
  const count = "-v error -count_frames -select_streams v -show_entries stream=nb_read_frames -of csv=p=0";
  return parseInt(execFileSync("ffprobe", [...count.split(" "), file], LIMIT));
}

export function lastFrameBytes(file) {
  const sizes = execFileSync("ffprobe", [..."-v error -show_entries packet=size -of csv=p=0".split(" "), file], LIMIT);
  return parseInt(String(sizes).trim().split("\n").at(-1));
}

/** For each frame, the columns that are dark. */
export function darkColumns(file) {
  const rows = ffmpeg(`-i ${file} -vf scale=${COLUMNS}:1:flags=area -pix_fmt gray -f rawvideo -`);
  const frames = Array.from({ length: rows.length / COLUMNS }, (_, it) =>
    rows.subarray(it * COLUMNS, (it + 1) * COLUMNS),
  );
  return frames.map((row) => [...row.keys()].filter((column) => row[column] < 128));
}

export const range = (first, last) => Array.from({ length: last - first + 1 }, (_, it) => first + it);

export function example(name) {
  const [folder, read] = [`${CHECKOUT}/packaging/examples/${name}`, (file) => JSON.parse(readFileSync(file))];
  const keys = readdirSync(`${folder}/src`).map((file) => [file.split(".")[0], read(`${folder}/src/${file}`)]);
  return { manifest: read(`${folder}/manifest.json`), ...Object.fromEntries(keys) };
}

export async function refusal(promise, kind = WorkerError) {
  const error = await promise.then(
    () => assert.fail("it was not refused"),
    (error) => error,
  );
  assert.ok(error instanceof kind, error);
  return error;
}

export async function fails(promise, code, words) {
  const error = await refusal(promise, JobError);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, words);
  assert.deepEqual([error.result.outputs, error.result.assets, error.result.desktopReceipt], [{}, [], null]);
  return error.result;
}

export async function newProject() {
  const project = `Projet d'été ${randomUUID()}`;
  await worker.putProject({ project, owner: "owner" });
  return project;
}

/** A project with the clip in it, and a tool's example package. */
export class Studio {
  static async open(name, tool) {
    const [project, { keys }] = [await newProject(), await worker.listKeys()];
    const video = await worker.importMedia({ project, content: clip(), mimeType: "video/mp4" });
    const pkg = example(name);
    const sealed = (await worker.sealDesktopPackage({ definition: pkg })).package;
    return Object.assign(new Studio(), { project, keys, video, pkg, sealed, tool });
  }

  /** `assets` are contents by path. */
  async import(placement, text, assets = {}, path = "edit/projet é.xml") {
    const { project, tool } = this;
    const files = await Promise.all(Object.entries(assets).map(([name, content]) => worker.file(name, content)));
    const revision = await worker.currentRevision({ project, placement });
    return worker.importDocument({ project, placement, revision, tool, document: { path, text }, assets: files });
  }

  inputs(changes) {
    return { projectId: "main", video: this.video, firstFrame: 5, lastFrame: 14, ...changes };
  }

  request(changes, desktop) {
    const action = { package: this.sealed, inputs: this.inputs(changes), plan: "interactive", ...desktop };
    return { project: this.project, actor: "editor", desktop: action };
  }

  render(changes, options) {
    return worker.runApproved(this.request(changes), options);
  }

  /** A stand-in for StillMade's `runPackageAsync`, which we do not have. It follows the contract's example. */
  async runPackage(inputs, { signal, requestId = randomUUID(), ...options } = {}) {
    const { project, keys, pkg } = this;
    const settings = {
      worker,
      project,
      keys,
      actor: "editor",
      plan: "interactive",
      approve: () => true,
      digest,
      ...options,
    };
    const defaults = Object.entries(pkg.manifest.inputs).filter(([, port]) => port.default);
    const input = { ...Object.fromEntries(defaults.map(([name, port]) => [name, port.default])), ...inputs };
    const digests = { packageDigest: await settings.digest(pkg), inputDigest: await settings.digest(input) };
    return createDesktopExecutor(settings)(pkg, input, { signal, request: { requestId, ...digests } });
  }
}
