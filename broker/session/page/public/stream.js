// Keeps one stream open to the session, renewing the token and reconnecting as needed.

import * as host from "./host.js";
import RFB from "./novnc/core/rfb.js";

/**
 * @typedef {object} Status
 * @property {"queued" | "starting" | "running" | "saving" | "exporting" | "ended"} state
 * @property {string} application
 * @property {string[]} exports
 * @property {string} actor
 * @property {"viewer" | "editor"} role
 * @property {boolean} editing
 * @property {boolean} clipboard
 * @property {boolean} recording
 * @property {string | null} editor
 * @property {number} viewers
 * @property {boolean} unsaved
 * @property {boolean} inputWaits
 * @property {boolean} atRisk
 * @property {string | null} recoveryPointAt
 * @property {string | null} recoveryFailure
 * @property {boolean} recovered
 * @property {number | null} revision
 * @property {string | null} failure
 * @property {string | null} ending
 * @property {string | null} endsAt
 */

const RETRY_SECONDS = [0.1, 0.5, 1, 2, 5];
const TOKEN_PATIENCE_SECONDS = 10;
/** The relay sends a message every second, so a longer silence means that the network may be down. */
const SILENCE_SECONDS = 2.5;
/** Giving up waits longer: the network may recover, and a new connection must fetch the whole picture again. */
const GIVE_UP_SECONDS = 15;
/** Reconnecting cannot help after one of these causes. */
const FINAL_CAUSES = ["session-ended", "session-unknown", "revoked"];
const TOKEN_CAUSES = ["token-invalid", "token-expired"];

export class Stream {
  session = new URLSearchParams(location.search).get("session") ?? "";
  /** @type {Status | undefined} */
  status;
  /** @type {RFB | undefined} Present while the display is shown. */
  display;
  /** @type {{cause: string, message?: string} | undefined} Present once the stream has stopped reconnecting. */
  stopped;
  failures = 0;
  /** Whether the relay has said nothing for too long, though the socket is still open. */
  isSilent = false;
  /** @type {string | undefined} When the newest recovery point was taken, even if it is now a revision. */
  lastRecoveryPointAt;

  /** @type {WebSocket | undefined} */
  #socket;
  #token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
  #isRenewing = false;
  /** Whether the next connection asks to edit in place of the actor's other tabs, as a new tab does. */
  #claimsEditing = true;
  /** @type {number[]} */
  #silenceTimers = [];
  #screen;
  #changed;
  #copied;

  /**
   * @param {HTMLElement} screen
   * @param {() => void} changed
   * @param {(text: string) => void} copied
   */
  constructor(screen, changed, copied) {
    this.#screen = screen;
    this.#changed = changed;
    this.#copied = copied;
  }

  /** Whether the picture is live, and so whether input can arrive. */
  get isConnected() {
    return Boolean(this.display) && !this.isSilent;
  }

  async start() {
    try {
      await this.#fetchToken();
      this.#connect();
    } catch (error) {
      if (error instanceof host.Refusal && error.cause !== "unreachable") {
        this.#stop(String(error.cause ?? "refused"), error.message);
      } else {
        this.#retry();
      }
    }
  }

  /** @param {string} session The session that the host has opened to replace the current one. */
  moveTo(session) {
    [this.session, this.status, this.stopped, this.failures] = [session, undefined, undefined, 0];
    [this.lastRecoveryPointAt, this.#claimsEditing] = [undefined, true];
    this.#changed();
    return this.start();
  }

  /** Makes this the tab that edits, if its actor holds the lease. */
  editHere() {
    this.#claimsEditing = true;
    if (this.#socket && !(this.display && this.status?.editing)) {
      this.#reconnect();
    }
  }

  async renew() {
    if (this.#isRenewing || !host.isEmbedded) {
      return;
    }
    this.#isRenewing = true;
    try {
      await this.#fetchToken();
      this.#socket?.send(JSON.stringify({ token: this.#token }));
    } catch {
      // The relay keeps asking for a new token until the current token expires.
    }
    this.#isRenewing = false;
  }

  async #fetchToken() {
    if (host.isEmbedded) {
      this.#token = (await host.call(this.session, "token", {}, TOKEN_PATIENCE_SECONDS)).token;
    }
  }

  #connect() {
    const address = new URL(`stream?${new URLSearchParams({ session: this.session })}`, location.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(address));
    let isFirstStatus = true;
    this.#expectNews();

    socket.addEventListener("open", () => {
      socket.send(JSON.stringify({ token: this.#token, edit: this.#claimsEditing }));
    });
    socket.addEventListener("close", ({ reason }) => this.#socket === socket && this.#ended(reason));
    socket.addEventListener("message", (event) => {
      const isText = typeof event.data === "string";
      if (isText) {
        event.stopImmediatePropagation();
      }
      if (this.#socket !== socket) {
        return;
      }
      this.#expectNews();
      const { type, ...news } = isText ? JSON.parse(event.data) : { type: "display" };
      if (type === "alive" && news.renew) {
        this.renew();
      } else if (type === "status") {
        this.#takeStatus(news, isFirstStatus);
        isFirstStatus = false;
      }
    });

    this.#screen.replaceChildren();
    const display = new RFB(this.#screen, socket);
    Object.assign(display, { background: "none", focusOnClick: false, qualityLevel: 9, scaleViewport: true });
    display.addEventListener("clipboard", (event) => this.#copied(/** @type {CustomEvent} */ (event).detail.text));
    display.addEventListener("connect", () => {
      if (this.#socket === socket) {
        [this.display, this.failures] = [display, 0];
        this.#changed();
      }
    });
  }

  /**
   * @param {Status} status
   * @param {boolean} isFirst Whether this is the connection's first status.
   */
  #takeStatus(status, isFirst) {
    const hasGainedEditing = !isFirst && status.editing && !this.status?.editing;
    this.status = status;
    this.lastRecoveryPointAt = status.recoveryPointAt ?? this.lastRecoveryPointAt;
    if (hasGainedEditing) {
      // While this tab only watched, the relay dropped its messages about screen size and clipboard.
      // Reconnecting negotiates both again. Another tab may become the editing one meanwhile, so
      // #claimsEditing is left alone: two tabs that both claimed it would reconnect for ever.
      this.#reconnect();
      return;
    }
    if (status.state === "queued") {
      // A queued session has no display yet, so receiving its status counts as a successful connection.
      this.failures = 0;
    }
    if (status.editor === status.actor) {
      this.#claimsEditing = status.editing;
    }
    this.#changed();
  }

  #expectNews() {
    this.#silenceTimers.forEach(clearTimeout);
    this.#silenceTimers = [
      setTimeout(() => this.#setSilent(true), SILENCE_SECONDS * 1000),
      setTimeout(() => this.#ended(""), GIVE_UP_SECONDS * 1000),
    ];
    this.#setSilent(false);
  }

  /** @param {boolean} isSilent */
  #setSilent(isSilent) {
    if (this.isSilent !== isSilent) {
      this.isSilent = isSilent;
      this.#changed();
    }
  }

  #disconnect() {
    this.#silenceTimers.forEach(clearTimeout);
    this.#socket?.close();
    this.#socket = this.display = undefined;
    this.isSilent = false;
  }

  #reconnect() {
    this.#disconnect();
    this.#changed();
    this.#connect();
  }

  /** @param {string} cause */
  #ended(cause) {
    this.#disconnect();
    if (FINAL_CAUSES.includes(cause) || (TOKEN_CAUSES.includes(cause) && !host.isEmbedded)) {
      this.#stop(cause);
    } else {
      this.#retry();
    }
  }

  #retry() {
    setTimeout(() => this.start(), RETRY_SECONDS[Math.min(this.failures++, RETRY_SECONDS.length - 1)] * 1000);
    this.#changed();
  }

  /**
   * @param {string} cause
   * @param {string} [message]
   */
  #stop(cause, message) {
    this.stopped = { cause, message };
    this.#changed();
  }
}
