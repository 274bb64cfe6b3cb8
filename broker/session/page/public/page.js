// Shows the session's status, and turns clicks on the page's buttons into calls to the host.

import * as host from "./host.js";
import { Typist } from "./keyboard.js";
import { Stream } from "./stream.js";
import * as wording from "./wording.js";

/** In a smaller frame an application's layout would break, so the picture is scaled down instead. */
const [MIN_WIDTH, MIN_HEIGHT, MAX_SIDE] = [900, 560, 4096];
/** After this long without the host's answer, the buttons can be used again. */
const BUTTON_PATIENCE_MILLISECONDS = 3000;
const CLOCK_MILLISECONDS = 15_000;

/** @param {string} id */
const part = (id) => /** @type {HTMLButtonElement} */ (document.getElementById(id));
const [screen, keys] = [part("screen"), /** @type {HTMLTextAreaElement} */ (document.getElementById("keys"))];

const typist = new Typist(keys, notify, host.isEmbedded ? saveByKeyboard : undefined);
const stream = new Stream(screen, show, (text) => typist.copied(text));
/** @type {import("./stream.js").Status | undefined} */
let shownStatus;
let shownFailure = "";
/** @type {Map<string, symbol>} For each method, the newest call that the host has not answered. */
const unanswered = new Map();
let isActing = false;

function show() {
  const { status, display, isConnected, session } = stream;
  showCurtain();
  showButtons();
  showChip("editor", wording.editor(stream));
  showChip("saved", wording.saved(stream));
  showEnding();
  part("viewers").textContent = isConnected && Number(status?.viewers) > 1 ? `${status?.viewers} here` : "";
  if (status) {
    document.title = part("application").textContent = status.application;
    showFailure(status);
    host.tell(session, "status", { ...status, connected: isConnected });
  }

  Object.assign(typist, { display, hasClipboard: Boolean(status?.clipboard), isPaused: !isConnected });
  if (display && display.viewOnly === Boolean(status?.editing)) {
    display.viewOnly = !status?.editing;
  }
  fit();
}

/** @param {import("./stream.js").Status} status */
function showFailure(status) {
  const failure = wording.newFailure(shownStatus, status);
  shownStatus = status;
  if (failure && !isActing) {
    notify((shownFailure = failure));
  } else if (!status.failure && !status.recoveryFailure) {
    withdraw(shownFailure);
  }
}

function showCurtain() {
  const { isConnected, isSilent, stopped } = stream;
  const cover = wording.curtain(stream);
  part("curtain").hidden = !cover;
  part("curtain").className = isConnected ? "aside" : isSilent ? "see-through" : "";
  part("curtain-text").textContent = cover;
  part("reopen").hidden = !(host.isEmbedded && stopped?.cause.startsWith("session-"));
}

function showButtons() {
  const { status, display, isConnected } = stream;
  const isIdle = isConnected && !isActing && status?.state === "running";
  const offer = (/** @type {string} */ id, /** @type {unknown} */ isOffered) =>
    Object.assign(part(id), { hidden: !(display && isOffered), disabled: !isIdle });
  const exports = status?.exports ?? [];
  const canSave = host.isEmbedded && status?.editing;
  offer("save", canSave);
  offer("export", canSave && exports.length);
  offer("exports", canSave && exports.length > 1);
  if (part("exports").childElementCount !== exports.length) {
    part("exports").replaceChildren(...exports.map((name) => new Option(name)));
  }

  const couldEdit = status?.role === "editor" && !status.editing;
  const hasLease = status?.editor === status?.actor;
  offer("edit-here", couldEdit && hasLease);
  offer("take-over", host.isEmbedded && couldEdit && !hasLease).textContent = status?.editor ? "Take over" : "Edit";
}

/**
 * @param {string} id
 * @param {import("./wording.js").Chip | undefined} chip
 */
function showChip(id, chip) {
  Object.assign(part(id), { hidden: !chip, textContent: chip?.[0] }).dataset.tone = chip?.[1];
}

function showEnding() {
  showChip("ending", wording.ending(stream));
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

/** @param {string} text A notice that is no longer true. It is hidden only if it is the one being shown. */
function withdraw(text) {
  if (part("notice-text").textContent === text) {
    notify("");
  }
}

function saveByKeyboard() {
  if (!stream.isConnected) {
    notify("Not saved: there is no connection.");
  } else if (!part("save").hidden) {
    part("save").click();
  }
}

/**
 * Calls the host. The host may never answer, so the buttons are disabled only briefly. A late answer still counts.
 * @param {string} method
 * @param {object} params
 * @param {string} done The word for a successful call, such as "saved".
 * @param {(result: any) => void} [then]
 */
async function act(method, params, done, then) {
  const call = Symbol(method);
  const unconfirmed = `Not ${done} yet: the server has not answered.`;
  unanswered.set(method, call);
  notify("");
  setActing(true);
  keys.focus();
  const impatience = setTimeout(() => {
    // No warning is needed while the worker reports that a save or an export is under way.
    if (!stream.isConnected || stream.status?.state === "running") {
      notify(unconfirmed);
    }
    setActing(false);
  }, BUTTON_PATIENCE_MILLISECONDS);

  try {
    const result = await host.call(stream.session, method, params);
    withdraw(unconfirmed);
    then?.(result);
  } catch (error) {
    const { message, cause } = /** @type {Error} */ (error);
    if (unanswered.get(method) === call) {
      notify(`Not ${done}: ${message}.`, method === "takeOver" && cause === "save-failed");
    }
  }
  clearTimeout(impatience);
  if (unanswered.get(method) === call) {
    unanswered.delete(method);
    setActing(false);
  }
}

/** @param {boolean} value */
function setActing(value) {
  isActing = value;
  show();
}

/** @type {Record<string, () => unknown>} */
const BUTTONS = {
  save: () => act("save", {}, "saved"),
  export: () => act("export", { operation: part("exports").value }, "exported"),
  "take-over": () => act("takeOver", { force: false }, "taken over", () => stream.editHere()),
  force: () => act("takeOver", { force: true }, "taken over", () => stream.editHere()),
  "edit-here": () => {
    stream.editHere();
    keys.focus();
  },
  reopen: () => act("reopen", {}, "opened", ({ session }) => stream.stopped && stream.moveTo(session)),
  dismiss: () => notify(""),
};
for (const [id, handler] of Object.entries(BUTTONS)) {
  part(id).addEventListener("click", handler);
}
screen.addEventListener("pointerdown", () => keys.focus({ preventScroll: true }), { capture: true });
new ResizeObserver(fit).observe(screen);
// A newer link to the same session differs only in its fragment, so the browser would not reload by itself.
window.addEventListener("hashchange", () => location.reload());
// An embedded page must not take the focus from the host's page.
if (!host.isEmbedded) {
  keys.focus();
}
setInterval(showEnding, CLOCK_MILLISECONDS);
stream.start();
