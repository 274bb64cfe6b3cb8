// Video, JPEG and WAV as assets. The host's FFmpeg writes each file in the way that the case names.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { ctl, clip, fails, ffmpeg, inGuest, lastFrameBytes, newProject, refusal, toGuest, worker } from "./support.js";

const PICTURE = "-f lavfi -i testsrc=duration=2:size=160x120:rate=25";
const BOTH = `${PICTURE} -f lavfi -i sine=duration=2:sample_rate=48000`;
const H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p";
const [MP4, MOV, WEBM, MKV] = ["video/mp4", "video/quicktime", "video/webm", "video/x-matroska"];
const USUAL = {
  kind: "video",
  width: 160,
  height: 120,
  rotation: 0,
  frames: 50,
  frameRate: "25/1",
  variableRate: false,
  milliseconds: 2000,
};
const SOUND = { channels: 1, sampleRate: 48000 };

function made(line, name) {
  ffmpeg(line, name);
  return readFileSync(name);
}

async function factsOf(content, mimeType) {
  const { asset, sha256, bytes, ...facts } = await worker.importMedia({ content, mimeType });
  assert.ok(asset && sha256 && bytes === content.length);
  return facts;
}

/** Writes a display matrix, which shows the point (x, y) at (ax + cy, bx + dy), into the video track's header. */
function withMatrix(file, [a, b, c, d]) {
  [a, b, 0, c, d].forEach((value, index) => file.writeInt32BE(value * 0x10000, file.indexOf("tkhd") + 44 + 4 * index));
  return file;
}

const upright = (file) => withMatrix(file, [0, 1, -1, 0]);

/** Overwrites bytes at an offset from the first place where `sign` is. */
function altered(file, sign, offset, bytes) {
  assert.ok(file.includes(sign));
  file.set(Buffer.from(bytes), file.indexOf(sign) + offset);
  return file;
}

/** Cuts a file where its last box of this type starts. */
const cutBeforeLast = (file, type) => file.subarray(0, file.lastIndexOf(type) - 4);

test("videos as cameras and editors save them are accepted with the right facts", async () => {
  const atEnd = made(`${BOTH} ${H264}`, "end.mp4");
  assert.ok(atEnd.indexOf("moov") > atEnd.indexOf("mdat"));
  const mp4 = { ...USUAL, mimeType: MP4, container: "mp4", codec: "h264" };
  const [mov, webm, mkv] = [
    [MOV, "mov"],
    [WEBM, "webm"],
    [MKV, "mkv"],
  ].map(([mimeType, container]) => ({ ...mp4, mimeType, container }));
  made(`${PICTURE} ${H264} -x264-params open-gop=1:keyint=10:bframes=3`, "open.mp4");
  const gaps = "-vf select='not(between(n,10,19))' -fps_mode vfr";
  for (const [name, content, claim, facts] of [
    ["the index at the end", atEnd, MP4, { ...mp4, ...SOUND }],
    ["no sound, in fragments", made(`${PICTURE} ${H264} -movflags frag_keyframe+empty_moov`, "a.mp4"), MP4, mp4],
    [
      "a variable rate",
      made(`${PICTURE} ${gaps} ${H264}`, "a.mp4"),
      MP4,
      { ...mp4, frames: 40, variableRate: true, frameRate: "975/49" },
    ],
    [
      "upright HEVC with a timecode, misnamed",
      upright(made(`${BOTH} -c:v libx265 -x265-params log-level=none -tag:v hvc1 -timecode 01:00:00:00`, "a.mov")),
      MP4,
      { ...mov, ...SOUND, codec: "hevc", rotation: 90 },
    ],
    ["ProRes", made(`${BOTH} -c:v prores_ks -c:a pcm_s24le`, "a.mov"), MOV, { ...mov, ...SOUND, codec: "prores" }],
    [
      "a browser's recording, with no length",
      ffmpeg(`${BOTH} -c:v libvpx -c:a libopus -f webm -`),
      WEBM,
      { ...webm, ...SOUND, codec: "vp8" },
    ],
    [
      "NTSC in milliseconds",
      made(`${PICTURE.replace("25", "30000/1001")} ${H264}`, "a.mkv"),
      MKV,
      { ...mkv, frames: 60, frameRate: "30000/1001", milliseconds: 2002 },
    ],
    [
      "cut without re-encoding",
      made("-ss 0.9 -i open.mp4 -c copy", "a.mp4"),
      MP4,
      { ...mp4, frames: 27, milliseconds: 1080 },
    ],
  ]) {
    assert.deepEqual(await factsOf(content, claim), facts, name);
  }
});

test("a video's mirror is told apart from its rotation", async () => {
  const file = made(`${PICTURE} ${H264} -frames:v 2`, "a.mp4");
  for (const [matrix, ...expected] of [
    [[-1, 0, 0, 1], 0, true],
    [[1, 0, 0, -1], 180, true],
    [[0, 1, 1, 0], 90, true],
    [[0, -1, -1, 0], 270, true],
    [[-1, 0, 0, -1], 180, undefined],
    [[0, -1, 1, 0], 270, undefined],
  ]) {
    const { rotation, mirrored } = await factsOf(withMatrix(file, matrix));
    assert.deepEqual([rotation, mirrored], expected, String(matrix));
  }
});

test("a video is whole, whatever FFmpeg says of its metadata, and whatever type it is given", async () => {
  made(`${PICTURE} -frames:v 1`, "cover.png");
  writeFileSync("chapters.txt", ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1\nSTART=0\nEND=1\ntitle=One\n");
  const chapters = made(`${PICTURE} -i chapters.txt -map_chapters 1 ${H264} -movflags faststart`, "a.mp4");
  // The comment in the first frame becomes an APP0 segment that ends too early.
  const comment = made(`${PICTURE} -c:v mjpeg`, "a.mkv");
  const shortSegment = [0xff, 0xe0, 0, 4, 0, 0];
  for (const [name, content, mimeType] of [
    ["a lost chapter track", altered(chapters, "chap", 7, [9]), MP4],
    ["a cover", made(`${PICTURE} ${H264} -attach cover.png -metadata:s:t mimetype=image/jpeg`, "a.mkv"), MKV],
    ["a webcam's header", altered(comment, Buffer.from([0xff, 0xfe, 0]), 0, shortSegment), MKV],
    ["an encoder's note", altered(made(`${PICTURE} ${H264}`, "a.mp4"), "x264 - core", -17, [254]), MP4],
    ["an alarming title", made(`${PICTURE} ${H264} -metadata title=concealing`, "a.mkv"), MKV],
  ]) {
    const found = await factsOf(content, WEBM);
    assert.deepEqual([found.frames, found.mimeType], [50, mimeType], name);
  }
});

test("a video that is cut between two fragments or clusters is refused", async () => {
  const fragments = (flags) => made(`${PICTURE} ${H264} -g 10 -movflags frag_keyframe+${flags}`, "a.mp4");
  const [indexed, plain] = [fragments("dash+global_sidx"), fragments("empty_moov+default_base_moof")];
  // FFmpeg does not write the duration that other muxers declare, so this puts 2,000 ms into the header.
  const at = plain.indexOf("mvex") + 4;
  const duration = Buffer.from("00000010" + "6d656864" + "00000000" + "000007d0", "hex");
  const timed = Buffer.concat([plain.subarray(0, at), duration, plain.subarray(at)]);
  for (const parent of ["moov", "mvex"].map((type) => timed.indexOf(type) - 4)) {
    timed.writeUInt32BE(timed.readUInt32BE(parent) + duration.length, parent);
  }
  const webm = made(`${PICTURE} -c:v libvpx -g 10 -cluster_time_limit 300`, "a.webm");
  const lastCluster = webm.lastIndexOf(Buffer.from("1f43b675", "hex"));
  for (const [whole, cut] of [
    [indexed, cutBeforeLast(indexed, "moof")],
    [timed, cutBeforeLast(timed, "moof")],
    [webm, webm.subarray(0, lastCluster)],
  ]) {
    assert.equal((await factsOf(whole)).frames, 50);
    await fails(factsOf(cut), "output-invalid", /truncated/);
  }
});

test("a damaged video, or one that only points elsewhere, is refused with its cause", async () => {
  const [fast, mkv] = [made(`${BOTH} ${H264} -movflags faststart`, "a.mp4"), made(`${BOTH} ${H264}`, "a.mkv")];
  const middle = fast.length >> 1;
  for (const [content, claim, words] of [
    [fast.subarray(0, middle), MP4, /truncated/],
    [made(`${PICTURE} ${H264}`, "a.mp4").subarray(0, 5000), MP4, /truncated/],
    [readFileSync(clip()).subarray(0, -lastFrameBytes(clip())), MP4, /truncated/],
    [mkv.subarray(0, -3000), MKV, /truncated/],
    [Buffer.from(fast).fill(0, middle, middle + 3000), MP4, /cannot decode/],
    [new Uint8Array(), MP4, /empty/],
    [made(`${PICTURE} -frames:v 1`, "a.png"), MP4, /it is image\/png/],
    [made("-f lavfi -i sine=duration=1", "a.mp4"), MP4, /no video stream/],
    [Buffer.from("ffconcat version 1.0\nfile 0\n"), MP4, /does not start as video\/mp4/],
    [Buffer.from("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n0\n#EXT-X-ENDLIST\n"), MKV, /does not start as video/],
  ]) {
    await fails(worker.importMedia({ content, mimeType: claim }), "output-invalid", words);
  }
});

test("JPEG and WAV are read in full too", async () => {
  const jpeg = made(`${PICTURE} -frames:v 1`, "a.jpg");
  const exif = Buffer.from(
    "ffe10022457869660000" + "4d4d002a00000008" + "0001" + "011200030000000100060000" + "00000000",
    "hex",
  );
  const turned = Buffer.concat([jpeg.subarray(0, 2), exif, jpeg.subarray(2)]);
  assert.deepEqual(await factsOf(turned, "image/jpeg"), {
    kind: "image",
    mimeType: "image/jpeg",
    width: 160,
    height: 120,
    rotation: 90,
  });
  await fails(factsOf(jpeg.subarray(0, -500), "image/jpeg"), "output-invalid", /truncated/);

  for (const [samples, codec] of [
    ["pcm_s24le", "int24"],
    ["pcm_f32le", "float32"],
  ]) {
    const wav = made(`-f lavfi -i sine=duration=1.5 -ac 2 -metadata title=été -c:a ${samples} -write_bext 1`, "a.wav");
    assert.deepEqual(await factsOf(wav, "audio/wav"), {
      kind: "audio",
      mimeType: "audio/wav",
      codec,
      milliseconds: 1500,
      channels: 2,
      sampleRate: 44100,
    });
  }
  const piped = ffmpeg("-f lavfi -i sine=duration=1.5 -f wav -");
  const odd = Buffer.concat([piped.subarray(0, 12), Buffer.from("iXML\x03\0\0\0abc\0"), piped.subarray(12)]);
  assert.equal((await factsOf(odd, "audio/wav")).milliseconds, 1500);
  assert.equal((await factsOf(made("-f lavfi -i sine=duration=1 -rf64 always", "b.wav"))).milliseconds, 1000);
  await fails(factsOf(readFileSync("a.wav").subarray(0, -8), "audio/wav"), "output-invalid", /truncated/);
  toGuest("a.jpg");
  assert.equal(ctl("media", "check", "a.jpg").asset.mimeType, "image/jpeg");
});

/** Seals a compute package of one operation, and returns what runs it on some inputs. */
async function runnerOf(project, { name, runtime, operation }) {
  const profile = "linux-native-offline/1";
  const manifest = { formatVersion: 1, name, runtime, profile, files: [], operations: { operation } };
  const sealed = await worker.sealPackage({ manifest, files: [] });
  return (inputs) => worker.runApproved({ project, actor: "editor", development: true, run: { ...sealed, inputs } });
}

test("a compute package takes and returns them as typed files", async () => {
  const project = await newProject();
  const sound = await worker.importMedia({
    project,
    content: made("-f lavfi -i sine=duration=1", "a.wav"),
    mimeType: "audio/wav",
  });
  const script =
    "ffmpeg -v error -i /inputs/sound.wav -filter_complex [0:a]showwaves=s=64x32:r=10 -threads 1 waves.mkv";
  const operation = {
    command: script.split(" "),
    inputs: { sound: { type: "audio" } },
    outputs: { waves: { type: "video" } },
    files: [{ port: "waves", path: "waves.mkv", mimeType: MKV }],
  };
  const run = await runnerOf(project, { name: "waves", runtime: "media", operation });
  const { waves } = (await run({ sound })).outputs;
  assert.deepEqual([waves.width, waves.frames], [64, 10]);
  assert.match((await refusal(run({ sound: waves }))).message, /video\/x-matroska, not an audio asset/);
});

test("no video reaches a blocked decoder, even from a job that began before the block", async (context) => {
  const project = await newProject();
  const video = await worker.importMedia({ project, content: clip(), mimeType: MP4 });
  const operation = {
    command: ["sh", "-c", "cp /inputs/video.mp4 copy.mp4; sleep 50 || true"],
    inputs: { video: { type: "video" } },
    outputs: { copy: { type: "video" } },
    files: [{ port: "copy", path: "copy.mp4", mimeType: MP4 }],
  };
  const run = await runnerOf(project, { name: "copy", runtime: "base", operation });
  context.after(() => inGuest("stillmadectl runtime unblock media"));

  const running = run({ video });
  while (!inGuest("pgrep -xf 'sleep 50' || true")) {
    await setTimeout(100);
  }
  inGuest("stillmadectl runtime block media --reason 'a flaw'; pkill -xf 'sleep 50'");
  await fails(running, "runtime-blocked", /a flaw/);
  assert.equal((await refusal(run({ video }))).parameters.cause, "runtime-blocked");
});
