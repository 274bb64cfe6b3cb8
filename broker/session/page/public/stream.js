// Keeps one stream open to the session: it connects, renews its token, and reconnects.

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
 * @property {number | null} revision
 * @property {string | null} failure
 * @property {string | null} ending
 * @property {string | null} endsAt
 */

const RETRY_SECONDS = [0.1, 0.5, 1, 2, 5];
const TOKEN_PATIENCE_SECONDS = 10;
/** The relay says something every few seconds. A network that has gone says nothing at all. */
const SILENCE_SECONDS = 15;
/** Trying again cannot mend these. */
const FINAL_CAUSES = ["session-ended", "session-unknown", "revoked"];
const TOKEN_CAUSES = ["token-invalid", "token-expired"];

export class Stream {
  session = new URLSearchParams(location.search).get("session") ?? "";
  /** @type {Status | undefined} */
  status;
  /** @type {RFB | undefined} Present while the display is shown. */
  display;
  /** @type {{cause: string, message?: string} | undefined} Present once it has given up. */
  stopped;
  failures = 0;

  /** @type {WebSocket | undefined} */
  #socket;
  #token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
  #isRenewing = false;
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

  async start() {
    try {
      await this.#fetchToken();
      this.#connect();
    } catch (error) {
      if (error instanceof host.Refusal) {
        this.#stop(String(error.cause ?? "refused"), error.message);
      } else {
        this.#retry();
      }
    }
  }

  /** @param {string} session One that the host has opened in this one's place. */
  moveTo(session) {
    [this.session, this.status, this.stopped, this.failures] = [session, undefined, undefined, 0];
    this.#changed();
    return this.start();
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
      // The relay asks again, until the token that it has expires.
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
    /** @param {string} cause */
    const end = (cause) => {
      clearInterval(watchdog);
      socket.close();
      if (this.#socket === socket) {
        this.#ended(cause);
      }
    };
    let heardAt = Date.now();
    const watchdog = setInterval(() => Date.now() - heardAt > SILENCE_SECONDS * 1000 && end(""), 1000);
    /** @type {boolean | undefined} */
    let beganEditing;

    socket.addEventListener("open", () => socket.send(JSON.stringify({ token: this.#token })));
    socket.addEventListener("close", ({ reason }) => end(reason));
    socket.addEventListener("message", (event) => {
      heardAt = Date.now();
      if (typeof event.data !== "string") {
        return;
      }
      event.stopImmediatePropagation();
      const { type, ...news } = JSON.parse(event.data);
      if (type === "alive" && news.renew) {
        this.renew();
      } else if (type === "status") {
        this.status = news;
        // The relay drops a viewer's half of the talks about size and clipboard, so they start anew.
        if (news.editing && beganEditing === false) {
          end("editing");
        }
        beganEditing = news.editing;
        this.#changed();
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

  /** @param {string} cause */
  #ended(cause) {
    this.#socket = this.display = undefined;
    if (FINAL_CAUSES.includes(cause) || (TOKEN_CAUSES.includes(cause) && !host.isEmbedded)) {
      this.#stop(cause);
    } else if (cause === "editing") {
      this.#changed();
      this.#connect();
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
