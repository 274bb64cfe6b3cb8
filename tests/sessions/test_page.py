"""The page in Chromium, in a frame from another origin behind TLS. The application is a fixture."""

import time

from playwright.sync_api import expect

import guest
from browsing import new_context
from sessions import Session
from worker import until

QT_SHIFT = 0x1000020


def focus(person):
    person.mouse.click(600, 400)


def test_wheel_drag_and_any_keyboard_reach_the_application(site, visit):
    person = visit(site, "fixture").ready()
    session, devtools = person.session, person.page.context.new_cdp_session(person.page)
    person.drag((300, 300), (500, 350))
    person.mouse.wheel(0, 120)
    person.mouse.wheel(0, -120)
    until(lambda: {it["up"] for it in session.events("wheel")} == {False, True})
    assert session.events("drag")[-1]["x"] - session.events("drag")[0]["x"] > 150

    def strike(key, code, **fields):
        for kind in ("keyDown", "keyUp"):
            devtools.send(
                "Input.dispatchKeyEvent", {"type": kind, "key": key, "code": code, **fields}
            )

    # German, French and Russian layouts; a dead key; and an input method.
    for key, code in (
        ("z", "KeyY"),
        ("ü", "BracketLeft"),
        ("é", "Digit2"),
        ("ж", "Semicolon"),
        ("€", "KeyE"),
    ):
        strike(key, code, text=key)
    strike("Dead", "Equal")
    for draft, composed in (("^", "ô"), ("にほん", "日本")):
        devtools.send(
            "Input.imeSetComposition", {"text": draft, "selectionStart": 1, "selectionEnd": 1}
        )
        devtools.send("Input.insertText", {"text": composed})
    person.keyboard.type("A!")
    session.await_text("züéж€ô日本A!")


def test_it_fits_its_frame_and_carries_the_clipboard(site, visit):
    person = visit(site, "fixture").ready()
    session, screen = person.session, person.frame.locator("#screen")

    def frame_size():
        return [round(screen.bounding_box()[side]) for side in ("width", "height")]

    for viewport in ({"width": 1400, "height": 860}, {"width": 1250, "height": 760}):
        person.page.set_viewport_size(viewport)
        until(lambda: session.events("size")[-1]["size"] == frame_size())
    person.page.set_viewport_size({"width": 700, "height": 600})
    until(lambda: abs(person.frame.locator("canvas").bounding_box()["width"] - frame_size()[0]) < 1)
    assert session.events("size")[-1]["size"][0] > 1000

    person.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    person.page.evaluate("navigator.clipboard.writeText('collé ✓')")
    person.mouse.click(200, 300)
    person.keyboard.press("Control+v")
    person.keyboard.type("!")
    session.await_text("collé ✓!")
    person.keyboard.press("F2")
    until(lambda: person.page.evaluate("navigator.clipboard.readText()") == "collé ✓!")


def test_of_two_browsers_only_the_lease_holder_edits(site, visit):
    name = "<b>second</b> & «editor»"
    first = visit(site, "fixture").ready()
    second = visit(site, "fixture", name).ready("first editor is editing").sees("viewers", "2 here")
    session = first.session
    expect(second.frame.get_by_role("button", name="Save")).to_be_hidden()
    for person, text in ((second, "no"), (first, "one")):
        focus(person)
        person.keyboard.type(text)
    session.await_text("one")
    second.sees("saved", "Unsaved changes")

    first.keyboard.down("Shift")
    until(lambda: session.events("down")[-1]["key"] == QT_SHIFT)
    second.press("Take over")
    second.ready().sees("saved", "Saved as revision 1")
    first.ready(f"{name} is editing")
    until(lambda: session.events("up")[-1]["key"] == QT_SHIFT)
    first.keyboard.up("Shift")
    for person, text in ((first, "late"), (second, " two")):
        person.keyboard.type(text)
    session.await_text("one two")

    session.call("RenewLease", actor=name, seconds=1)
    first.sees("editor", "Nobody is editing").press("Edit")
    first.ready().sees("saved", "Saved as revision 2")
    assert first.place.files()["doc"] == b"one two"

    session.call("RevokeViewer", actor=name)
    revoked_at = time.monotonic()
    # Playwright's own waits look only twice a second.
    curtain, words = second.frame.locator("#curtain"), "Your access to this session has ended"
    until(lambda: words in curtain.text_content() and curtain.is_visible())
    assert time.monotonic() - revoked_at < 1
    first.keyboard.type("!")
    session.await_text("one two!")


def test_a_failed_save_is_shown_and_a_takeover_can_be_forced(site, visit):
    first = visit(site, "fixture").ready()
    first.place.call("ApplyInputs", inputs={"plan": ["raise"] * 4})
    first.sees("curtain", "its inputs have changed").press("Open again")
    focus(first.ready())
    for button, words in (("Save", "Not saved: checkpoint failed"), ("Export", "no such colour")):
        first.press(button)
        first.sees("notice", words).sees("saved", "the last try failed")

    second = visit(site, "fixture", "second editor").ready("first editor is editing")
    second.press("Take over")
    second.sees("notice", "the disk is on fire").press("Take over without saving")
    second.ready()
    assert len(second.place.history()) == 1


def test_it_renews_its_token_reconnects_and_recovers_from_a_crash(site, visit):
    person = visit(site, "fixture").ready()
    session = person.session
    focus(person)
    person.keyboard.type("kept")
    session.await_text("kept")
    # The 64th request reopens the application, under the page.
    for _ in range(64):
        session.save()
    session.wait_for("running")
    focus(person.ready())
    person.keyboard.type(" lost")
    session.await_text("kept lost")

    def tokens():
        return guest.journal(f"STILLMADE_EXECUTION_ID={session.id}", "STILLMADE_ROLE=editor")

    before, lease = len(tokens()), session.get()["lease"]["expiresAt"]
    until(lambda: person.page.wait_for_timeout(500) or session.get()["lease"]["expiresAt"] > lease)
    assert {it["MESSAGE"] for it in tokens()[before:]} == {"Made a token with the role editor"}

    guest.check("kill", "-9", guest.pid_of("/usr/libexec/stillmade/broker"))
    person.sees("curtain", "no longer open").press("Open again")
    person.ready().sees("saved", "Saved as revision 64")
    person.session.await_text("kept")


def test_no_other_site_can_frame_it(site, visit):
    person, refusals = visit("about:blank", "fixture"), []
    person.page.on("console", lambda message: refusals.append(message.text))
    person.page.goto(site.replace("app.", "stranger.").replace("#", "?block=fixture#"))
    until(
        lambda: person.page.wait_for_timeout(100) or any("frame-ancestors" in it for it in refusals)
    )
    assert person.session.get()["viewers"] == []


def test_a_link_still_works_after_its_token_came_late(site, browser, place):
    token = Session.open(place).token()
    lose_the_first_message = """const {send} = WebSocket.prototype;
    WebSocket.prototype.send = () => { WebSocket.prototype.send = send; };"""
    with new_context(browser) as context:
        context.add_init_script(lose_the_first_message)
        page, sockets = context.new_page(), []
        page.on("websocket", lambda socket: sockets.append(socket))
        page.goto(f"{token['page']}#token={token['token']}")
        expect(page.locator("#editor")).to_be_visible()
    assert len(sockets) > 1
