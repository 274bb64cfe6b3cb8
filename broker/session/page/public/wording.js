// What the page says. Each text is shown as text, whatever an actor or an application is called.

/** @typedef {import("./stream.js").Stream} Stream */
/** @typedef {import("./stream.js").Status} Status */
/** @typedef {[text: string, tone?: "good" | "warning"]} Chip */

/** @type {Record<string, string>} */
const ENDINGS = {
  closed: "The session was closed.",
  idle: "The session was closed, since nobody was using it.",
  lifetime: "The session reached its time limit.",
  "grant-expiring": "The session's permission ran out.",
  drain: "The session was closed for work on the server.",
  "inputs-changed": "The session was closed, since its inputs have changed.",
  "placement-changed": "The session was closed, since the Block has changed.",
};

/** @type {Record<string, string>} */
const STOPS = {
  revoked: "Your access to this session has ended.",
  "session-unknown": "This session is no longer open. It opens again from its last save.",
  "token-expired": "This link has expired. With a new one, the session goes on where it is.",
  "token-invalid": "This link has expired, or is not for this session.",
};

/** The first few go unmentioned, since they are usual when a server restarts. */
const QUIET_FAILURES = 5;
const WARNING_MINUTES = 10;

/**
 * What covers the display, if anything.
 * @param {Stream} stream
 * @returns {string}
 */
export function curtain({ status, display, stopped, failures }) {
  if (status?.state === "ended") {
    const kept = status.revision ? `Revision ${status.revision} is kept.` : "Nothing had been saved.";
    const known = ENDINGS[status.ending ?? ""];
    const safe = status.revision ? "Your work is saved." : kept;
    const sudden = status.ending === "cancelled" ? "was closed without saving" : `has ended: ${status.failure}`;
    return known ? `${known} ${safe}` : `The session ${sudden}. ${kept}`;
  }
  if (stopped) {
    return STOPS[stopped.cause] ?? `The session cannot be shown: ${stopped.message}.`;
  }
  if (failures >= QUIET_FAILURES && !status) {
    return "The stream cannot be reached. If this lasts, tell the server's administrator.";
  }
  if (status?.state === "queued") {
    return "Waiting for a free place on the server…";
  }
  if (status?.state === "starting") {
    return `Starting ${status.application}…`;
  }
  return display ? "" : failures ? "Reconnecting…" : "Connecting…";
}

/**
 * @param {Status} status
 * @returns {Chip}
 */
export function editor({ editing, editor, actor, recording }) {
  if (editing) {
    return recording
      ? ["You are editing, and your keys and clicks are recorded", "warning"]
      : ["You are editing", "good"];
  }
  return [editor === null ? "Nobody is editing" : `${editor} is editing${editor === actor ? " elsewhere" : ""}`];
}

/**
 * @param {Status} status
 * @returns {Chip}
 */
export function saved({ state, unsaved, revision, failure }) {
  if (state === "saving" || state === "exporting") {
    return [state === "saving" ? "Saving…" : "Exporting…"];
  }
  if (unsaved) {
    return [failure && state !== "ended" ? "Unsaved changes; the last try failed" : "Unsaved changes", "warning"];
  }
  return revision ? [`Saved as revision ${revision}`, "good"] : ["Nothing saved yet"];
}

/**
 * @param {Status} status
 * @returns {Chip | undefined}
 */
export function ending({ endsAt }) {
  const minutes = Math.ceil((Date.parse(endsAt ?? "") - Date.now()) / 60_000);
  return minutes <= WARNING_MINUTES ? [`Saves and closes within ${Math.max(minutes, 1)} min`, "warning"] : undefined;
}
