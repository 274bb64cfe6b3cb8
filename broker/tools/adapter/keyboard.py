"""Keystrokes and clicks, for whatever a toolkit offers no better way to do."""

import time

from errors import AdapterError, ApplicationBusy
from screen import Box, Screen
from Xlib import XK, X

MODIFIERS = {
    "ctrl": (X.ControlMask, XK.XK_Control_L),
    "control": (X.ControlMask, XK.XK_Control_L),
    "shift": (X.ShiftMask, XK.XK_Shift_L),
    "alt": (X.Mod1Mask, XK.XK_Alt_L),
    "super": (X.Mod4Mask, XK.XK_Super_L),
}
ANY_MODIFIER = X.ControlMask | X.ShiftMask | X.Mod1Mask | X.Mod4Mask
KEYS = {name[3:].lower(): symbol for name, symbol in vars(XK).items() if name.startswith("XK_")}
KEYS |= {"enter": XK.XK_Return, "esc": XK.XK_Escape, "del": XK.XK_Delete}
KEYS |= {"pageup": XK.XK_Page_Up, "pagedown": XK.XK_Page_Down}
UNICODE_SYMBOLS = 0x1000000
# An application must read a key before the keyboard's layout changes again.
LAYOUT_SECONDS = 0.1


def _symbol_of(character: str) -> int:
    controls = {"\n": XK.XK_Return, "\t": XK.XK_Tab}
    return int(controls.get(character, ord(character) + UNICODE_SYMBOLS * (ord(character) > 0xFF)))


def parse_keys(keys: str) -> tuple[int, int]:
    """The modifiers' mask and the key's symbol, for a combination such as "ctrl+shift+s"."""
    *modifiers, key = keys.lower().replace("++", "+plus").split("+")
    if not MODIFIERS.keys() >= set(modifiers) or (len(key) != 1 and key not in KEYS):
        raise AdapterError(f'"{keys}" is not a key such as "ctrl+shift+s", "Return" or "F2"')
    mask = sum({MODIFIERS[name][0] for name in modifiers})
    return mask, _symbol_of(key) if len(key) == 1 else KEYS[key]


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self._display, self._root = screen.display, screen.root

    def press(self, keys: str) -> None:
        """Presses each of the combinations that spaces separate."""
        for combination in keys.split():
            self._strike(*parse_keys(combination))

    def type(self, text: str) -> None:
        for character in text:
            self._strike(0, _symbol_of(character))

    def click(self, box: Box) -> None:
        before = self._root.query_pointer()
        middle = {"x": box.x + box.width // 2, "y": box.y + box.height // 2}
        self._display.xtest_fake_input(X.MotionNotify, **middle)
        self._display.xtest_fake_input(X.ButtonPress, 1)
        self._display.xtest_fake_input(X.ButtonRelease, 1)
        self._display.xtest_fake_input(X.MotionNotify, x=before.root_x, y=before.root_y)
        self._display.sync()

    def is_key_held(self) -> bool:
        return any(self._display.query_keymap())

    def _strike(self, mask: int, symbol: int) -> None:
        places = [it for it in self._display.keysym_to_keycodes(symbol) if it[1] < 2]
        code, is_shifted = places[0] if places else (self._borrow_key(symbol), 0)
        mask |= X.ShiftMask * is_shifted
        held = self._root.query_pointer().mask
        if held & ANY_MODIFIER & ~mask:
            raise ApplicationBusy("a key is held down")
        # A modifier that the editor holds stays down, for the key that the editor presses next.
        missing = {key for bit, key in MODIFIERS.values() if bit & mask & ~held}
        codes = [*map(self._display.keysym_to_keycode, missing), code]
        caps_lock = [[self._display.keysym_to_keycode(XK.XK_Caps_Lock)]] * bool(held & X.LockMask)
        for chord in (*caps_lock, codes, *caps_lock):
            for each in chord:
                self._display.xtest_fake_input(X.KeyPress, each)
            for each in reversed(chord):
                self._display.xtest_fake_input(X.KeyRelease, each)
        self._display.sync()
        if not places:
            time.sleep(LAYOUT_SECONDS)

    def _borrow_key(self, symbol: int) -> int:
        """Puts a symbol that the layout lacks on the first key, which no keyboard has."""
        code: int = self._display.display.info.min_keycode
        # The server changes the layout of whichever keyboard was used last.
        for kind in (X.KeyPress, X.KeyRelease):
            self._display.xtest_fake_input(kind, self._display.keysym_to_keycode(XK.XK_Shift_L))
        self._display.change_keyboard_mapping(code, [(symbol, symbol)])
        self._display.sync()
        time.sleep(LAYOUT_SECONDS)
        return code
