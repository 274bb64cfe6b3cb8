// Types into the application through a hidden text field. Unlike a canvas, a text field receives
// pasted text, and the characters that dead keys and input methods compose.

import Keyboard from "./novnc/core/input/keyboard.js";
import keysyms from "./novnc/core/input/keysymdef.js";
import { isIOS, isMac } from "./novnc/core/util/browser.js";

/** @typedef {import("./novnc/core/rfb.js").default} RFB */

const [SHIFT, CONTROL] = [0xffe1, 0xffe3];
const [A, V, Z] = [0x61, 0x76, 0x7a];
const CAPITAL_OFFSET = -0x20;
const HAS_COMMAND_KEY = isMac() || isIOS();
/**
 * The applications are Linux programs, whose shortcuts use Control where a Mac's use Command.
 * @type {Record<string, [keysym: number, code: string] | undefined>}
 */
const COMMAND_AS_CONTROL = { MetaLeft: [CONTROL, "ControlLeft"], MetaRight: [CONTROL + 1, "ControlRight"] };
/** This many characters fit the relay's clipboard limit in any encoding. */
const MAX_PASTE_CHARACTERS = 60_000;

export class Typist {
  /** @type {RFB | undefined} */
  display;
  hasClipboard = false;
  /** While the connection is silent, only key releases are sent, because presses would arrive late and unseen. */
  isPaused = false;
  /**
   * Whether the browser's clipboard may be newer than the application's. If not, a paste uses the
   * application's own clipboard, which may hold more than text.
   */
  #mayHaveNewText = true;
  #isCommandShifted = false;
  /** @type {Set<string>} The codes of the keys that the application has been told are down. */
  #held = new Set();

  /**
   * @param {HTMLTextAreaElement} field
   * @param {(problem: string) => void} complain
   * @param {() => void} [save] What Ctrl+S does, instead of reaching the application.
   */
  constructor(field, complain, save) {
    // This listener runs before noVNC's, so that it can keep some keys from reaching noVNC.
    field.addEventListener("keydown", (event) => {
      const isCommand = HAS_COMMAND_KEY && event.metaKey;
      const isShortcut = (event.ctrlKey || isCommand) && !event.altKey && !event.shiftKey;
      this.#isCommandShifted = isCommand && event.shiftKey;
      const letter = isShortcut ? event.key.toLowerCase() : "";
      // A Mac's browser pastes only for Command+V, so there Control+V goes straight to the application.
      const isPaste = letter === "v" && isCommand === HAS_COMMAND_KEY && this.hasClipboard && this.#mayHaveNewText;
      if (event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key) || isPaste) {
        event.stopImmediatePropagation();
      } else if (letter === "s" && save) {
        event.stopImmediatePropagation();
        event.preventDefault();
        save();
      } else if (letter === "c" || letter === "x") {
        this.#mayHaveNewText = false;
      }
    });
    const keyboard = new Keyboard(field);
    keyboard.onkeyevent = (keysym, code, down) => this.#pass(keysym, code, down);
    keyboard.grab();

    const typeComposed = () => {
      for (const character of this.isPaused ? "" : field.value) {
        this.display?.sendKey(keysyms.lookup(character.codePointAt(0) ?? 0), null);
      }
      field.value = "";
    };
    field.addEventListener("compositionend", typeComposed);
    field.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || typeComposed());

    field.addEventListener("paste", (event) => {
      event.preventDefault();
      const text = event.clipboardData?.getData("text/plain") ?? "";
      if (text.length > MAX_PASTE_CHARACTERS) {
        complain(`Nothing was pasted: the limit is ${MAX_PASTE_CHARACTERS} characters.`);
      } else if (!this.isPaused) {
        this.#paste(text);
      }
    });
    window.addEventListener("blur", () => (this.#mayHaveNewText = true));
  }

  /** @param {string} text */
  copied(text) {
    this.#mayHaveNewText = false;
    // The browser refuses this unless the frame has the focus and the host set allow="clipboard-write".
    navigator.clipboard?.writeText(text).catch(() => {});
  }

  /**
   * @param {number} keysym
   * @param {string} code
   * @param {boolean} isDown
   */
  #pass(keysym, code, isDown) {
    if (HAS_COMMAND_KEY) {
      [keysym, code] = COMMAND_AS_CONTROL[code] ?? [keysym, code];
    }
    // With Command down, a Mac reports the small letter even if Shift is down too.
    if (this.#isCommandShifted && keysym >= A && keysym <= Z) {
      keysym += CAPITAL_OFFSET;
    }
    if (!isDown) {
      this.#held.delete(code);
      this.display?.sendKey(keysym, code, false);
    } else if (!this.isPaused) {
      this.#held.add(code);
      const press = () => this.display?.sendKey(keysym, code, true);
      // noVNC immediately releases a Shift that is pressed after Command, which would turn Redo into Undo.
      if (this.#isCommandShifted) {
        this.#holding("Shift", SHIFT, press);
      } else {
        press();
      }
    }
  }

  /**
   * Presses a modifier for the length of an action, unless the modifier is already down.
   * @param {"Control" | "Shift"} name
   * @param {number} keysym
   * @param {() => void} action
   */
  #holding(name, keysym, action) {
    if (this.#held.has(`${name}Left`) || this.#held.has(`${name}Right`)) {
      action();
    } else {
      this.display?.sendKey(keysym, null, true);
      action();
      this.display?.sendKey(keysym, null, false);
    }
  }

  /** @param {string} text */
  #paste(text) {
    if (text) {
      this.display?.clipboardPasteFrom(text);
    }
    this.#mayHaveNewText = false;
    this.#holding("Control", CONTROL, () => this.display?.sendKey(V, null));
  }
}
