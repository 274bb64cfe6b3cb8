// Types into the application through a hidden text field. Unlike a canvas, that gets what dead keys
// and input methods compose, and what is pasted.

import Keyboard from "./novnc/core/input/keyboard.js";
import keysyms from "./novnc/core/input/keysymdef.js";

/** @typedef {import("./novnc/core/rfb.js").default} RFB */

const CONTROL = 0xffe3;
/** What noVNC makes of the Command key. */
const COMMAND = 0xffe9;
const V = 0x76;
/** Below the relay's limit, in any encoding. */
const MAX_PASTE_CHARACTERS = 60_000;

export class Typist {
  /** @type {RFB | undefined} */
  display;
  hasClipboard = false;
  /** Otherwise a paste would replace what the application itself has copied, which need not be text. */
  #mayHaveNewText = true;
  #pasteModifier = CONTROL;

  /**
   * @param {HTMLTextAreaElement} field
   * @param {(problem: string) => void} complain
   * @param {() => void} [save] What Ctrl+S does, instead of reaching the application.
   */
  constructor(field, complain, save) {
    // This listener comes first, and leaves some keys to the browser.
    field.addEventListener("keydown", (event) => {
      const isShortcut = (event.ctrlKey || event.metaKey) && !event.altKey && !event.shiftKey;
      const letter = isShortcut ? event.key.toLowerCase() : "";
      const isPaste = letter === "v" && this.hasClipboard && this.#mayHaveNewText;
      if (event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key) || isPaste) {
        event.stopImmediatePropagation();
        this.#pasteModifier = event.metaKey ? COMMAND : CONTROL;
      } else if (letter === "s" && save) {
        event.stopImmediatePropagation();
        event.preventDefault();
        save();
      } else if (letter === "c" || letter === "x") {
        this.#mayHaveNewText = false;
      }
    });
    const keyboard = new Keyboard(field);
    keyboard.onkeyevent = (keysym, code, down) => this.display?.sendKey(keysym, code, down);
    keyboard.grab();

    const typeComposed = () => {
      for (const character of field.value) {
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
      } else {
        this.#paste(text);
      }
    });
    window.addEventListener("blur", () => (this.#mayHaveNewText = true));
  }

  /** @param {string} text */
  copied(text) {
    this.#mayHaveNewText = false;
    // The browser refuses unless the frame has the focus, and the host's allow="clipboard-write".
    navigator.clipboard?.writeText(text).catch(() => {});
  }

  /** @param {string} text */
  #paste(text) {
    if (text) {
      this.display?.clipboardPasteFrom(text);
    }
    this.#mayHaveNewText = false;
    this.display?.sendKey(this.#pasteModifier, null, false);
    this.display?.sendKey(CONTROL, null, true);
    this.display?.sendKey(V, null);
    this.display?.sendKey(CONTROL, null, this.#pasteModifier === CONTROL);
  }
}
