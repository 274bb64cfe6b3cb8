// Shows a stream's state, and passes the buttons on to the host.

import * as host from "./host.js";
import { Typist } from "./keyboard.js";
import { Stream } from "./stream.js";
import * as wording from "./wording.js";

/** In a smaller frame an application's layout would break, so it is scaled down instead. */
const [MIN_WIDTH, MIN_HEIGHT, MAX_SIDE] = [900, 560, 4096];
/** The application may have to be reopened first. */
const ACTION_PATIENCE_SECONDS = 240;
const CLOCK_MILLISECONDS = 15_000;

/** @param {string} id */
const part = (id) => /** @type {HTMLButtonElement} */ (document.getElementById(id));
const [screen, keys] = [part("screen"), /** @type {HTMLTextAreaElement} */ (document.getElementById("keys"))];

const typist = new Typist(
  keys,
  notify,
  host.isEmbedded ? () => part("save").hidden || part("save").click() : undefined,
);
const stream = new Stream(screen, show, (text) => typist.copied(text));
let isActing = false;

function show() {
  const { status, display, stopped, session } = stream;
  const isEditing = Boolean(display && status?.editing);
  const cover = wording.curtain(stream);
  part("curtain").hidden = !cover;
  part("curtain").classList.toggle("aside", Boolean(display));
  part("curtain-text").textContent = cover;
  part("reopen").hidden = !(host.isEmbedded && stopped?.cause.startsWith("session-"));

  const isIdle = !isActing && status?.state === "running";
  const offer = (/** @type {string} */ id, /** @type {unknown} */ isOffered) =>
    Object.assign(part(id), { hidden: !(host.isEmbedded && display && isOffered), disabled: !isIdle });
  offer("save", isEditing);
  offer("export", isEditing && status?.exports.length);
  offer("exports", isEditing && Number(status?.exports.length) > 1);
  offer("take-over", !isEditing && status?.role === "editor").textContent = status?.editor ? "Take over" : "Edit";

  showChip("editor", status && display && wording.editor(status));
  showChip("saved", status && wording.saved(status));
  showEnding();
  part("viewers").textContent = display && Number(status?.viewers) > 1 ? `${status?.viewers} here` : "";
  if (status) {
    document.title = part("application").textContent = status.application;
    if (part("exports").childElementCount !== status.exports.length) {
      part("exports").replaceChildren(...status.exports.map((name) => new Option(name)));
    }
    host.tell(session, "status", { ...status, connected: Boolean(display) });
  }

  Object.assign(typist, { display, hasClipboard: Boolean(status?.clipboard) });
  if (display && display.viewOnly === isEditing) {
    display.viewOnly = !isEditing;
  }
  fit();
}

/**
 * @param {string} id
 * @param {import("./wording.js").Chip | undefined} chip
 */
function showChip(id, chip) {
  Object.assign(part(id), { hidden: !chip, textContent: chip?.[0] }).dataset.tone = chip?.[1];
}

function showEnding() {
  showChip("ending", stream.display && stream.status && wording.ending(stream.status));
}

function fit() {
  const { clientWidth: width, clientHeight: height } = screen;
  const fits = width >= MIN_WIDTH && height >= MIN_HEIGHT && Math.max(width, height) <= MAX_SIDE;
  if (stream.display) {
    stream.display.resizeSession = fits;
  }
}

/**
 * @param {string} text
 * @param {boolean} [offersForce]
 */
function notify(text, offersForce = false) {
  part("notice").hidden = !text;
  part("notice-text").textContent = text;
  part("force").hidden = !offersForce;
}

/**
 * @param {string} id The button.
 * @param {string} method
 * @param {() => object} params
 * @param {string} failed How to begin the account of a failure.
 * @param {(result: any) => void} [then]
 */
function connectButton(id, method, params, failed, then) {
  part(id).addEventListener("click", async () => {
    notify("");
    isActing = true;
    show();
    keys.focus();
    try {
      const result = await host.call(stream.session, method, params(), ACTION_PATIENCE_SECONDS);
      then?.(result);
    } catch (error) {
      const { message, cause } = /** @type {Error} */ (error);
      notify(`${failed}: ${message}.`, id === "take-over" && cause === "save-failed");
    }
    isActing = false;
    show();
  });
}

connectButton("save", "save", () => ({}), "Not saved");
connectButton("export", "export", () => ({ operation: part("exports").value }), "Not exported");
connectButton("take-over", "takeOver", () => ({ force: false }), "Not taken over");
connectButton("force", "takeOver", () => ({ force: true }), "Not taken over");
connectButton(
  "reopen",
  "reopen",
  () => ({}),
  "Not opened",
  ({ session }) => stream.moveTo(session),
);
part("dismiss").addEventListener("click", () => notify(""));
screen.addEventListener("pointerdown", () => keys.focus({ preventScroll: true }), { capture: true });
new ResizeObserver(fit).observe(screen);
// A newer link to the same session differs only in its fragment, which loads nothing.
window.addEventListener("hashchange", () => location.reload());
// In a frame, that would take the focus from the host's own page.
if (!host.isEmbedded) {
  keys.focus();
}
setInterval(showEnding, CLOCK_MILLISECONDS);
stream.start();
