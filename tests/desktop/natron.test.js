// Natron's two packages. What they drive here is a fixture, so none of this is evidence of Natron.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { before, test } from "node:test";

import { verifyResult } from "@stillmade/worker";

import { EXAMPLES, NATRON, Studio, ctl, darkColumns, fails, ffmpeg, inGuest, range, saved, worker } from "./support.js";

const knob = (name, type, value) =>
  `<item><Name>${name}</Name><Type>${type}</Type><item><Value>${value}</Value><Default></Default></item></item>`;
const node = (
  name,
  knobs,
  ...inputs
) => `<item><Plugin_script_name>${name}</Plugin_script_name><Plugin_id>fixture</Plugin_id>${knobs}
  <Inputs_map><count>${inputs.length}</count>${inputs.map((it, index) => `<item><first>${index}</first><second>${it}</second></item>`).join("")}</Inputs_map></item>`;
const read = (name, file) => node(name, knob("filename", "InputFile", file));
const write = (name, file = "[Project]/out.MP4") => node(name, knob("filename", "OutputFile", file), "Merge1");
const PROJECT = `<?xml version="1.0" encoding="UTF-8" standalone="yes" ?>
<!DOCTYPE boost_serialization>
<boost_serialization signature="serialization::archive" version="17"><Project><NodesCollection>
${node("Read1", knob("filename", "InputFile", "/Users/zoé/old_#.exr") + knob("decodingPluginID", "String", "fr.inria.openfx.ReadOIIO"))}${read("Read2", "[Plates]/smoke_####.png")}${read("Spare", "/gone.mov")}${node("Merge1", "", "Read1", "Read2")}
${["Write1", "Nothing", "Empty", "Copy", "Short", "Cut", "Liar"].map((it) => write(it)).join("")}${write("Stills", "/x/out_##.exr")}
</NodesCollection>${knob("projectPaths", "Path", "&lt;Name&gt;Plates&lt;/Name&gt;&lt;Value&gt;/Volumes/b&lt;/Value&gt;")}</Project></boost_serialization>`;

let studio;
before(async () => {
  ffmpeg("-f lavfi -i color=blue:size=16x16 -frames:v 1 blue.png");
  studio = await Studio.open("natron-render", NATRON);
  await studio.import("main", PROJECT, { "a/smoke_0001.png": "blue.png", "b/smoke_0001.png": "blue.png" }, "comp.ntp");
  await studio.import("bare", PROJECT);
});

test("the command line follows Natron's rules, and the project's paths are remapped", async () => {
  const { outputs, stdout, stderr } = await studio.render({ firstFrame: 6, lastFrame: 15 });
  assert.deepEqual(JSON.parse(/^fixture: (.*)/m.exec(stderr.text)[1]), {
    reader: "Read1",
    writer: "Write1",
    frames: "6-15",
    files: ["/work/input.mp4", "/restore/files/b/smoke_####.png", "/gone.mov"],
  });
  assert.equal(
    stdout.text,
    range(6, 15)
      .map((it) => `frame ${it}\n`)
      .join(""),
  );
  assert.deepEqual(
    darkColumns(await saved(outputs.video)),
    range(5, 14).map((it) => [it]),
  );
});

test("Natron's cache and threads follow the job's limits, and not the machine's", async () => {
  const { stderr } = await studio.render();
  const machineMib = parseInt(inGuest("grep -oP 'MemTotal: *\\K\\d+' /proc/meminfo")) / 1024;
  assert.deepEqual(JSON.parse(/^settings: (.*)/m.exec(stderr.text)[1]), {
    noRenderThreads: "2",
    nThreadsPerEffect: "2",
    nParallelRenders: "1",
    maxRAMPercent: String(Math.floor((100 * Math.min(3072, machineMib)) / 3 / machineMib)),
    unreachableRAMPercent: "0",
    maxViewerDiskCache: "0",
    maxDiskCacheNode: "0",
  });
});

test("Natron finds a sequence whatever its spelling, its views and the variables in its path", async () => {
  const variable = (name, value) => `&lt;Name&gt;${name}&lt;/Name&gt;&lt;Value&gt;${value}&lt;/Value&gt;`;
  const project = PROJECT.replace("[Plates]/smoke_####.png", "[Shot]\\Fumée_%V_####.PNG").replace(
    variable("Plates", "/Volumes/b"),
    variable("Plates", "D:\\Rushes") + variable("Shot", "[Plates]\\R&amp;amp;D #1"),
  );
  const wanted = "r&d #1/fume\u0301e_left_0001.png";
  const others = { "other/fumée_left_0001.png": "blue.png", "rushes/r&d #1/fumée_left_old.png": "blue.png" };
  await studio.import("odd", project, { [wanted]: "blue.png", ...others });
  const { stderr } = await studio.render({ projectId: "odd" });
  assert.deepEqual(JSON.parse(/^opened: (.*)/m.exec(stderr.text)[1]), [
    "/inputs/input.mp4",
    `/restore/files/${wanted}`,
  ]);

  const font = knob("custom", "InputFile", "/Library/Fonts/Didot.ttc");
  await studio.import("odd", project.replace(node("Merge1", "", "Read1", "Read2"), node("Merge1", font, "Read1")));
  await fails(studio.render({ projectId: "odd" }), "clip-missing", /Didot.ttc/);
});

test("a renderer that exits 0 after failing publishes nothing", async () => {
  for (const [changes, code, words] of [
    [{ writer: "Nothing" }, "output-missing", /exited 0, but wrote no video/],
    [{ writer: "Empty" }, "output-empty", /empty file/],
    [{ writer: "Copy", firstFrame: 1, lastFrame: 40 }, "output-passthrough", /copy/],
    [{ writer: "Short" }, "wrong-frame-count", /has 9 frames, and 10/],
    [{ writer: "Cut" }, "output-invalid", /truncated/],
    [{ writer: "Liar" }, "render-failed", /no$/],
    [{ writer: "Stills" }, "unknown-writer", /out_##.exr/],
    [{ reader: "--cmd" }, "unknown-reader", /'Read1', 'Read2', 'Spare'/],
    [{ projectId: "bare" }, "clip-missing", /\/Volumes\/b\/smoke_####.png/],
  ]) {
    await fails(studio.render(changes), code, words);
  }
});

test("a fixture does not make Natron live verified", async () => {
  const { status, failure } = ctl("desktop", "accept", NATRON);
  assert.deepEqual([status, failure.stage], [1, "compose"]);
  const { obstacle, liveVerified } = (await worker.listDesktopTools()).tools.find((it) => it.tool === NATRON);
  assert.deepEqual([obstacle, liveVerified], [null, false]);
});

test("the client opens, saves and exports a session, and renders what that saved", async () => {
  const [{ project, keys }, actor] = [studio, "editor"];
  const place = { project, placement: "main" };
  const installed = (path) => inGuest('cat "$1"', `${EXAMPLES}/natron/${path}`);
  const manifest = JSON.parse(installed("stillmade.json"));
  const files = manifest.files.map((path) => ({ path, text: installed(path) }));
  await worker.open({ ...place, development: true, ...(await worker.sealPackage({ manifest, files })) });
  const picture = await worker.importMedia({ project, content: readFileSync("blue.png"), mimeType: "image/png" });
  await worker.applyInputs({ ...place, inputs: { picture } });
  const grant = await worker.grant({ project, actor, development: true, ...(await worker.prepareSession(place)) });
  const { session } = await worker.openSession({
    ...place,
    actor,
    grant,
    revision: await worker.currentRevision(place),
  });
  for await (const news of worker.watch("GetSession", { session })) {
    assert.notEqual(news.session.state, "ended", (await worker.getJob({ execution: session })).job.result?.stderr.text);
    if (news.session.state === "running") break;
  }

  const { revision } = await worker.saveSession({ session });
  const stored = (await worker.getRevision({ ...place, revision: revision.revision })).files;
  assert.match(
    await text(worker.download(stored.find((it) => it.path === "files/comp.ntp"))),
    /\/restore\/files\/b\/smoke_####.png/,
  );
  const exported = await worker.result((await worker.exportSession({ session })).execution);
  assert.equal(verifyResult(exported, keys).predicate.exportOf, session);
  const [red, , blue] = ffmpeg(
    `-i ${await saved(exported.outputs.image, "exported.png")} -pix_fmt rgb24 -f rawvideo -`,
  );
  assert.ok(blue > 200 && red < 20);

  const rendered = await studio.render();
  assert.equal(verifyResult(rendered, keys).predicate.document.revision, exported.revision.revision);
  assert.equal((await worker.closeSession({ session })).session.ending, "closed");
});
