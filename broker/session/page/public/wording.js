// The page's messages. Each is shown as plain text, so the name of an actor or application cannot add markup.

/** @typedef {import("./stream.js").Stream} Stream */
/** @typedef {import("./stream.js").Status} Status */
/** @typedef {[text: string, tone?: "good" | "warning"]} Chip */

const CRASH = "The application stopped unexpectedly.";

/** @type {Record<string, string | undefined>} */
const ENDINGS = {
  closed: "The session was closed.",
  quit: "The application was closed.",
  idle: "The session was closed, since nobody was using it.",
  lifetime: "The session reached its time limit.",
  "grant-expiring": "The session's permission ran out.",
  "grant-expired": "The session's permission ran out.",
  "grant-revoked": "The session's permission was withdrawn.",
  drain: "The session was closed for work on the server.",
  "inputs-changed": "The session was closed, since its inputs have changed.",
  "placement-changed": "The session was closed, since the Block has changed.",
  cancelled: "The session was closed without saving.",
  "placement-blocked": "The session was closed, since the Block has a job whose outcome is unknown.",
  "stale-revision": "The session was closed, since another revision was made current.",
  "save-failed": "The session ran out of time, and its last save failed.",
  "application-exited": "The application closed without saving.",
  "exit-status": CRASH,
  signal: CRASH,
  "memory-limit": "The application ran out of memory.",
  "scratch-limit": "The application ran out of space for its files.",
  "disk-full": "The server's disk is full.",
  "display-lost": "The application's display stopped unexpectedly.",
  "supervisor-lost": "A fault on the server ended the session.",
};

/** @type {Record<string, string | undefined>} */
const STOPS = {
  revoked: "Your access to this session has ended.",
  "session-ended": "The session ended while you were not connected. Open it again to see what was kept.",
  "token-expired": "This link has expired. With a new one, the session goes on where it is.",
  "token-invalid": "This link has expired, or is not for this session.",
};

/** This many failed connections are not reported, because a few are usual when a server restarts. */
const QUIET_FAILURES = 5;
const WARNING_MINUTES = 10;

/**
 * Returns the message that covers the display, or an empty string if none should.
 * @param {Stream} stream
 * @returns {string}
 */
export function curtain(stream) {
  const { status, stopped, failures } = stream;
  if (status?.state === "ended") {
    const why = ENDINGS[status.ending ?? ""] ?? `The session ended unexpectedly (${status.ending}).`;
    return `${why} ${keptAtEnding(status, stream.lastRecoveryPointAt)}`;
  }
  if (stopped?.cause === "session-unknown") {
    return `This session is no longer open. ${keptAtLastSight(status)}`;
  }
  if (stopped) {
    return STOPS[stopped.cause] ?? `The session cannot be shown: ${stopped.message}.`;
  }
  if (!status) {
    const isHopeless = failures >= QUIET_FAILURES;
    return isHopeless ? "The stream cannot be reached. If this lasts, tell the server's administrator." : "Connecting…";
  }
  if (isOffline(stream)) {
    const input = `Your keys and clicks are not reaching ${status.application}, and the last few may be missing.`;
    return `The connection is lost. ${status.editing ? input : "The picture is not live."} Reconnecting…`;
  }
  if (status.state === "queued") {
    return "Waiting for a free place on the server…";
  }
  if (status.state === "starting") {
    return `Starting ${status.application}…`;
  }
  return stream.display ? "" : "Connecting…";
}

/**
 * @param {Status} status The last status of a session that has ended.
 * @param {string | undefined} recoveryPointAt
 */
function keptAtEnding({ recovered, atRisk, unsaved, revision }, recoveryPointAt) {
  if (recovered && atRisk) {
    const until = recoveryPointAt ? ` up to ${timeOf(recoveryPointAt)}` : "";
    return `Your work${until} was recovered as revision ${revision}. Your last changes were lost.`;
  }
  if (recovered) {
    return `All of your work was recovered as revision ${revision}.`;
  }
  if (unsaved) {
    return revision
      ? `Revision ${revision} is kept. Your changes since then were lost.`
      : "Nothing had been saved, so your changes were lost.";
  }
  return revision ? `Your work is saved as revision ${revision}.` : "Nothing had been changed.";
}

/**
 * Says what work was kept, judging by the last status, because a restarted worker no longer knows the session.
 * @param {Status | undefined} status
 */
function keptAtLastSight(status) {
  if (!status) {
    return "It opens again from the newest work that was kept.";
  }
  const { recoveryPointAt, atRisk, revision } = status;
  if (recoveryPointAt) {
    const rest = atRisk ? "Your changes after that may be lost." : "That is all that had reached the server.";
    return `Your work up to ${timeOf(recoveryPointAt)} is kept. ${rest}`;
  }
  if (atRisk) {
    return revision
      ? `Revision ${revision} is kept. Your changes since then may be lost.`
      : "Nothing had been saved, so your changes may be lost.";
  }
  return revision ? `Your work is saved as revision ${revision}.` : "No changes had reached the server.";
}

/** @param {string} timestamp */
function timeOf(timestamp) {
  return new Date(timestamp).toLocaleTimeString();
}

/** @param {Stream} stream */
function isOffline({ status, stopped, isSilent, failures }) {
  return Boolean(status && status.state !== "ended" && !stopped && (isSilent || failures));
}

/**
 * @param {Stream} stream
 * @returns {Chip | undefined}
 */
export function editor(stream) {
  if (isOffline(stream)) {
    return ["Not connected", "warning"];
  }
  if (!stream.status || !stream.display) {
    return undefined;
  }
  const { editing, editor, actor, recording } = stream.status;
  if (editing) {
    return recording
      ? ["You are editing, and your keys and clicks are recorded", "warning"]
      : ["You are editing", "good"];
  }
  return [editor === null ? "Nobody is editing" : `${editor === actor ? "Another tab of yours" : editor} is editing`];
}

/**
 * Says whether the work is saved. Without a connection nothing is said, because the status may be out of date.
 * @param {Stream} stream
 * @returns {Chip | undefined}
 */
export function saved({ status, isConnected }) {
  if (!status || !isConnected) {
    return undefined;
  }
  const { state, unsaved, atRisk, revision, failure, recoveryFailure } = status;
  if (state === "saving" || state === "exporting") {
    return [state === "saving" ? "Saving…" : "Exporting…"];
  }
  if (status.inputWaits) {
    return ["Keeping a copy of your work…"];
  }
  if (!unsaved) {
    return revision ? [`Saved as revision ${revision}`, "good"] : ["Nothing saved yet"];
  }
  if (failure) {
    return ["Unsaved changes; the last try failed", "warning"];
  }
  if (!atRisk) {
    return ["Unsaved changes, safe from a crash"];
  }
  return [recoveryFailure ? "Unsaved changes, which a crash would lose" : "Unsaved changes", "warning"];
}

/**
 * Describes a new failure that none of the page's buttons caused, such as that of the application's own Save.
 * @param {Status | undefined} before
 * @param {Status} status
 * @returns {string | undefined}
 */
export function newFailure(before, { state, editing, failure, recoveryFailure }) {
  if (!editing || state !== "running") {
    return undefined;
  }
  const hasJustTried = before?.state === "saving" || before?.state === "exporting";
  if (failure && (hasJustTried || failure !== before?.failure)) {
    return `The last save or export failed: ${failure}.`;
  }
  if (recoveryFailure && !before?.recoveryFailure) {
    return `Your changes are not being kept safe from a crash: ${recoveryFailure}.`;
  }
  return undefined;
}

/**
 * @param {Stream} stream
 * @returns {Chip | undefined}
 */
export function ending({ status, isConnected }) {
  const minutes = Math.ceil((Date.parse((isConnected && status?.endsAt) || "") - Date.now()) / 60_000);
  return minutes <= WARNING_MINUTES ? [`Saves and closes within ${Math.max(minutes, 1)} min`, "warning"] : undefined;
}
