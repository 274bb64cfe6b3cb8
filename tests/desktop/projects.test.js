// MLT projects as editors save them on other machines, rendered through the real melt. A render takes seconds, so each
// test puts many cases on one timeline.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { before, test } from "node:test";

import { BARS, MELT, Studio, clip, darkColumns, enableMelt, fails, ffmpeg, range, saved, worker } from "./support.js";

const [WIDTH, HEIGHT] = [320, 240];
const PROFILE = `<profile width="${WIDTH}" height="${HEIGHT}" progressive="1" frame_rate_num="25" frame_rate_den="1"
  sample_aspect_num="1" sample_aspect_den="1" display_aspect_num="4" display_aspect_den="3" colorspace="601"/>`;

const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const properties = (values) =>
  Object.entries(values)
    .map(([name, value]) => `<property name="${name}">${escaped(value)}</property>`)
    .join("");
const filter = (service, values = {}) => `<filter>${properties({ mlt_service: service, ...values })}</filter>`;
const NEGATE = filter("avfilter.negate");

/** A stretch of the timeline, which shows a producer of its own from `first` to `last`. */
const cut = (values, { first = 0, last = first, filters = "" } = {}) => ({ values, first, last, filters });
const reader = (options, values) => cut({ resource: "old.mp4", ...values }, options);
const black = (filters) => cut({ mlt_service: "color", resource: "black" }, { filters });

/** The first cut's producer is the reader. */
function timeline(cuts, { head = "", filters = "" } = {}) {
  const producers = cuts.map(
    (it, index) => `<producer id="p${index}">${properties(it.values)}${it.filters}</producer>`,
  );
  const entries = cuts.map((it, index) => `<entry producer="p${index}" in="${it.first}" out="${it.last}"/>`);
  return `<mlt ${head}>${PROFILE}${producers.join("")}<playlist id="track">${entries.join("")}</playlist>
    <tractor id="out"><track producer="track"/>${filters}</tractor></mlt>`;
}

let studio;
before(async () => {
  enableMelt();
  studio = await Studio.open("melt-render", MELT);
});

async function submit(project, assets, frames, changes) {
  await studio.import("main", project, assets, "film.kdenlive");
  return studio.render({ reader: "p0", firstFrame: 0, lastFrame: frames - 1, ...changes });
}

const render = async (...given) => saved((await submit(...given)).outputs.video);

/** A black still, with a white bar in this column. */
function bar(column, extension = "png") {
  ffmpeg(`-i ${clip()} -vf trim=start_frame=${column} -frames:v 1 bar-${column}.${extension}`);
  return `bar-${column}.${extension}`;
}

/** Each frame's grey levels, row by row. */
function greyFrames(file) {
  const [all, size] = [ffmpeg(`-i ${file} -pix_fmt gray -f rawvideo -`), WIDTH * HEIGHT];
  return Array.from({ length: all.length / size }, (_, it) => all.subarray(it * size, (it + 1) * size));
}

const mean = (values) => values.reduce((sum, it) => sum + it, 0) / values.length;
const brightPixels = (frame) => frame.filter((it) => it > 128).length;
const changedPixels = (one, other) => one.filter((it, index) => Math.abs(it - other[index]) > 128).length;
const near = (found, wanted, slack) => assert.ok(Math.abs(found - wanted) <= slack, `${found} is not ${wanted}`);

test("a project finds its files whatever characters their names have", async () => {
  const still = (resource, options) => cut({ mlt_service: "qimage", resource, ttl: 1 }, options);
  const nested = `<mlt>${PROFILE}<producer>${properties({ resource: "../what?2.mp4" })}</producer></mlt>`;
  const cuts = [
    reader(),
    still("C:\\Users\\Zoé\\100%d sûr?\\50%s off.PNG"),
    cut({ resource: "12:30 R&D #1.png" }),
    cut({ mlt_service: "avformat", resource: "/home/zoe/what?2.mp4" }, { first: 3 }),
    cut({ mlt_service: "timewarp", resource: "2:/home/zoe/what?2.mp4" }, { first: 2 }),
    still("/home/zoe/back\\slash.png"),
    still("file:///home/zoe/a%20b.png"),
    still("/Users/zoe/E\u0301te\u0301 #1_%02d.png?begin=7", { last: 1 }),
    still("\\\\server\\share\\5% slides\\.all.png", { last: 1 }),
    cut({ resource: "parts/sub?.MLT" }, { first: 11 }),
    cut({ resource: "qimage:/x/Case/same.png" }),
    still("still.webp"),
    black(filter("watermark", { resource: "/x/#1 100%.png" })),
  ];
  const assets = {
    "100%d sûr?/50%s off.png": bar(1),
    "12:30 R&D #1.png": bar(2),
    "what?2.mp4": clip(),
    "back\\slash.png": bar(5),
    "a b.png": bar(6),
    "été #1_06.png": bar(30),
    "été #1_07.png": bar(7),
    "ÉTÉ #1_08.PNG": bar(8),
    "5% slides/a?.png": bar(9),
    "5% slides/b%d.png": bar(10),
    "parts/sub?.MLT": Buffer.from(nested),
    "Case/same.png": bar(12),
    "case/same.png": bar(31),
    "still.webp": bar(13, "webp"),
    "#1 100%.png": bar(14),
  };
  const file = await render(timeline(cuts, { filters: NEGATE }), assets, 15);
  assert.deepEqual(
    darkColumns(file),
    range(0, 14).map((it) => [it]),
  );
});

test("decimal commas keep their fractions in times, speeds and keyframes, and stay commas in names", async () => {
  const white = (filters) => cut({ mlt_service: "color", resource: "white" }, { filters });
  const cuts = [
    reader({ first: "00:00:00,400", last: "00:00:00,440", filters: NEGATE }),
    // This is the reader's file too, by its whole path.
    cut({ mlt_service: "timewarp", resource: "2,5:/home/zoe/old.mp4" }, { first: 8, filters: NEGATE }),
    cut({ resource: "1,5.png" }, { filters: NEGATE }),
    white(filter("brightness", { level: "0,5" })),
    white(filter("brightness", { level: "00:00:00,000=0,25;00:00:00,800~=0,75" })),
  ];
  // The second is from an editor that named another locale than it wrote in.
  for (const locale of ["German_Germany.1252", "C"]) {
    const head = `LC_NUMERIC="${locale}" root="/home/zoe"`;
    const file = await render(timeline(cuts, { head }), { "1,5.png": bar(15) }, 6);
    assert.deepEqual(darkColumns(file).slice(0, 4), [[10], [11], [20], [15]]);
    const [half, quarter] = greyFrames(file).slice(4).map(mean);
    near(half, 118, 12);
    near(quarter, 55, 12);
  }
});

test("the reader keeps the author's choice of streams, and the stock equalizer is heard", async () => {
  const tones = [100, 2000].map((it) => `-f lavfi -i sine=${it}:sample_rate=48000`).join(" ");
  ffmpeg(`${BARS} ${tones} -map 0 -map 1 -map 2 -t 1.6 -ac 2 tones.mp4`);
  const video = await worker.importMedia({ project: studio.project, content: "tones.mp4", mimeType: "video/mp4" });
  const streams = (...kinds) => Object.fromEntries(kinds.map((it, index) => [`meta.media.${index}.stream.type`, it]));
  const lowBands = { 0: -12, 1: 0, 2: 0 };
  const cuts = [
    [{}],
    [{ ...streams("video", "audio"), audio_index: -1, astream: -1 }],
    [{ audio_index: -1 }],
    [{ ...streams("audio", "data", "video", "audio"), audio_index: 3, video_index: 2 }],
    // Here -1 is only a note that the old clip had no sound.
    [{ ...streams("video"), audio_index: -1 }],
    [{ astream: 5 }],
    [{ video_index: -1, vstream: -1 }],
    [{}, filter("ladspa.1901", lowBands)],
  ].map(([values, filters]) => reader({ last: 9, filters }, values));
  const file = await render(timeline(cuts), {}, 80, { video });

  const bytes = ffmpeg(`-i ${file} -ac 1 -ar 48000 -f s16le -`);
  const samples = new Int16Array(new Uint8Array(bytes).buffer);
  // The middle 0.2 s of each cut.
  const heard = cuts.map((_, index) => samples.subarray(index * 19200 + 4800, index * 19200 + 14400));
  const peaks = heard.map((it) => Math.max(...it));
  const rises = (wave) => wave.filter((it, index) => it >= 0 && wave[index - 1] < 0).length;
  const pitches = heard.map((it, index) => (peaks[index] < 50 ? 0 : Math.round(rises(it) / 20) * 100));
  assert.deepEqual(pitches, [100, 0, 0, 2000, 100, 100, 100, 100]);
  near(20 * Math.log10(peaks[7] / peaks[0]), -12, 1);
  // A clip whose picture is off shows MLT's grey test card.
  const contrasts = greyFrames(file).map((it) => Math.abs(it[5 * 8 + 4] - it[0]));
  assert.ok(contrasts[35] > 200 && contrasts[65] < 100, "only the cut whose picture is off lacks its bar");
});

test("effects get their side files: motion data, subtitles, colour tables and wipes", async () => {
  const shake = "scale=400:300:flags=neighbor,crop=320:240:'40+6*mod(n,2)':30";
  ffmpeg("-f lavfi -i nullsrc=size=50x38,geq=lum=255*random(1):cb=128:cr=128 -frames:v 1 noise.png");
  ffmpeg(`-loop 1 -i noise.png -vf ${shake},format=yuv420p -frames:v 10 shaky.mp4`);
  ffmpeg("-i shaky.mp4 -vf vidstabdetect=result=shaky.stab -f null -");
  const motions = "C:/Trip/shaky 100%.stab";
  const inverse = range(0, 7).map((it) => [1, 2, 4].map((bit) => (it & bit ? 0 : 1)).join(" "));
  const wipe = (resource) =>
    cut(
      { mlt_service: "color", resource: "white" },
      { filters: filter("shape", { resource, mix: 50, use_luminance: 1 }) },
    );
  const sequence = "{7c1d2e90-5a44-4b1f-9c3e-0d6f8a2b4c11}";
  const cuts = [
    reader(),
    cut({ resource: "shaky.mp4" }, { first: 4, last: 5 }),
    cut(
      { resource: "shaky.mp4" },
      { first: 4, last: 5, filters: filter("vidstab", { filename: motions, results: motions }) },
    ),
    black(filter("avfilter.subtitles", { "av.filename": "/tmp/1700000000000.srt" })),
    black(filter("avfilter.subtitles", { "av.filename": `C:/Temp/1700000000000${sequence}-1-${sequence}.srt` })),
    black(filter("avfilter.lut3d", { "av.file": "D:\\Looks\\#2 a=b.cube" })),
    cut({ resource: "bar.png", lut: "/looks/#2 a=b.cube" }),
    black(filter("avfilter.lut3d", { "av.file": "/app/share/kdenlive/luts/BLUE_TINT.cube" })),
    wipe("C:/Program Files/kdenlive/bin/data/lumas/HD/linear_x.pgm"),
    wipe("/usr/share/mlt/lumas/PAL/luma01.pgm"),
  ];
  const subtitles = (text) => Buffer.from(`1\r\n00:00:00,000 --> 00:00:09,000\r\n${text}\r\n`);
  const assets = {
    "shaky.mp4": "shaky.mp4",
    "shaky 100%.stab": "shaky.stab",
    "film.kdenlive.srt": subtitles("HH"),
    [`film.kdenlive${sequence}-1.srt`]: subtitles("HHHHHH"),
    "#2 a=b.cube": Buffer.from(`LUT_3D_SIZE 2\n${inverse.join("\n")}\n`),
    "bar.png": bar(3),
  };
  const blend = '<track producer="track"/><transition mlt_service="qtblend" a_track="0" b_track="1"/>';
  const project = timeline(cuts).replace('<track producer="track"/>', `<producer resource="color:black"/>${blend}`);
  const file = await render(project, assets, 12);
  const [frames, columns] = [greyFrames(file), darkColumns(file)];
  const [shaking, steady] = [changedPixels(frames[1], frames[2]), changedPixels(frames[3], frames[4])];
  assert.ok(shaking > 5000 && steady < shaking / 10, `${shaking} pixels changed, and then ${steady}`);
  near(brightPixels(frames[6]) / brightPixels(frames[5]), 3, 0.6);
  assert.deepEqual([columns[7], columns[8]], [[], [3]]);
  near(columns[10].length, 20, 3);
  near(columns[11].length, 20, 3);
});

test("titles are drawn in any script, in bold, and in a font that came with the document", async () => {
  // This copy of one of the runtime's fonts has another name, which the runtime does not know.
  const copy = ["sh", "-c", "cp /usr/share/fonts/truetype/liberation/LiberationSerif-Regular.ttf font"];
  const { files } = await worker.run({ exec: { runtime: "media", command: copy, outputs: ["font"] } });
  const wide = (text) => [...text].join("\0");
  const font = readFileSync(await saved(files[0]), "latin1")
    .replaceAll("Liberation", "Fixturefnt")
    .replaceAll(wide("Liberation"), wide("Fixturefnt"));

  const text = (argument, family = "Verdana") =>
    black(filter("dynamictext", { argument, family, size: 80, fgcolour: "#ffffffff", bgcolour: "#00000000" }));
  const title = (weight) => {
    const xmldata = `<kdenlivetitle width="320" height="240"><item type="QGraphicsTextItem" z-index="0"><position x="9" y="9"/>
      <content font="Noto Sans" font-pixel-size="80" font-weight="${weight}" font-color="255,255,255,255">Hill</content>
      </item><background color="0,0,0,255"/></kdenlivetitle>`;
    return cut({ mlt_service: "kdenlivetitle", xmldata });
  };
  // Two empty boxes would be alike.
  const pairs = ["旅行", "あア", "한글", "कख", "กฮ", "🎬🚀"].flatMap((pair) => [...pair].map((it) => text(it)));
  const families = ["Fixturefnt Serif", "Times New Roman", "Verdana"].map((it) => text("Ag", it));
  const cuts = [reader(), title(400), title(700), ...families, ...pairs];
  const file = await render(timeline(cuts), { "fonts/mine.TTF": Buffer.from(font, "latin1") }, cuts.length);
  const [, regular, bold, imported, times, verdana, ...letters] = greyFrames(file);
  assert.ok(brightPixels(bold) > 1.3 * brightPixels(regular));
  assert.ok(changedPixels(imported, times) < 20 && changedPixels(imported, verdana) > 500);
  for (const index of range(0, letters.length / 2 - 1)) {
    assert.ok(changedPixels(letters[2 * index], letters[2 * index + 1]) > 100, `pair ${index} is drawn alike`);
  }
});

test("what melt would leave out or draw wrongly is refused by name", async () => {
  const html = `<body style="font-family:'Unused';"><p><span style="font-family:'Brush Script';">a</span></p></body>`;
  const subtitles = (name) => filter("avfilter.subtitles", { "av.filename": name });
  const assets = {
    "no.png": Buffer.from("no picture"),
    "no.stab": Buffer.from("no motions"),
    "latin.srt": Buffer.from("1\n00:00:00,000 --> 00:00:09,000\nété\n", "latin1"),
    "styled.ass": Buffer.from(
      "Style: A,Unused,20\nStyle: B,Papyrus,20\nDialogue: 0,0:00:00.00,0:00:09.00,B,,0,0,0,,a\n",
    ),
  };
  for (const [filters, code, words] of [
    [filter("dynamictext", { argument: "a\u{2A6A5}" }), "font-missing", /no font has the characters.*U\+2A6A5/],
    [filter("qtext", { html }), "font-missing", /the font 'Brush Script'/],
    [subtitles("styled.ass"), "font-missing", /the font 'Papyrus'/],
    [subtitles("latin.srt"), "clip-damaged", /'latin.srt' is not text in UTF-8/],
    [subtitles("/tmp/1700000000000.ass"), "clip-missing", /'film.kdenlive.ass'/],
    [filter("avfilter.lut3d", { "av.file": "look.3dl" }), "clip-missing", /'look.3dl'/],
    [filter("watermark", { resource: "no.png" }), "clip-damaged", /cannot open the clip 'no.png'/],
    [filter("movit.blur"), "document-invalid", /'movit.blur' needs a GPU/],
    [filter("mask_start", { filter: "frei0r.none" }), "document-invalid", /lacks the effect 'frei0r.none'/],
    [filter("vidstab", { results: "no.stab" }), "render-failed", /Can not read results file.*no.stab/],
  ]) {
    await fails(submit(timeline([reader({ filters })]), assets, 1), code, words);
  }
});

test("a writer's odd sides are rounded up, and its encoder's threads follow the job's CPU limit", async () => {
  for (const [profile, settings, height, threads] of [
    // Without a profile, melt makes interlaced video of a timeline.
    ["", 'vcodec="libx264" width="321" height="241" threads="64"', 244, / threads=2 /],
    [PROFILE, 'vcodec="libx265" s="321x241" x265-params="pools=64"', 242, / frame-threads=2 numa-pools=2 /],
  ]) {
    const writer = `<consumer id="odd" target="o.mp4" ${settings}/>`;
    const project = timeline([reader({ last: 2 })]).replace(PROFILE, profile + writer);
    const { video } = (await submit(project, {}, 3, { writer: "odd" })).outputs;
    assert.deepEqual([video.width, video.height, video.frames], [322, height, 3]);
    // Both encoders write their settings into the stream.
    assert.match(/options: [ -~]*/.exec(readFileSync(await saved(video), "latin1"))[0], threads);
  }
});
