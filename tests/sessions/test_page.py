"""The page in Chromium, in a frame from another origin behind TLS. The application is a fixture."""

import pytest
from playwright.sync_api import expect

import guest
from browsing import new_context
from sessions import Session
from worker import call, until

QT_SHIFT, QT_CONTROL = 0x1000020, 0x1000021


def focus(person, at=(600, 400)):
    """The frame has a process of its own, and keys go to the host's page until it has the focus."""
    person.mouse.click(*at)
    expect(person.frame.locator("#keys")).to_be_focused()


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
    focus(person, (200, 300))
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
    assert second.seconds_until_it_sees("curtain", "Your access to this session has ended") < 1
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


def test_only_one_tab_of_an_actor_edits(site, visit):
    elsewhere = "Another tab of yours is editing"
    first = visit(site, "fixture").ready()
    second = visit(site, "fixture").ready()
    session = first.ready(elsewhere).session
    expect(first.button("Save")).to_be_hidden()
    for person, text in ((first, "no"), (second, "one")):
        focus(person)
        person.keyboard.type(text)
    session.await_text("one")

    first.press("Edit here")
    first.ready()
    second.ready(elsewhere)
    for person, text in ((second, "no"), (first, " two")):
        person.keyboard.type(text)
    session.await_text("one two")

    # The lease comes back to the tab that asked for it, which is not the newest.
    visit(site, "fixture", "second editor").ready("first editor is editing").press("Take over")
    first.ready("second editor is editing").press("Take over")
    first.ready()
    second.ready(elsewhere)
    first.page.close()
    focus(second.ready())
    second.keyboard.type(" three")
    session.await_text("one two three")


def test_a_dropped_network_shows_at_once_and_holds_nothing_up(proxied_site, visit):
    person = visit(proxied_site.url, "fixture").ready()
    session = person.session
    focus(person)
    person.keyboard.type("before")
    session.await_text("before")
    with proxied_site.outage():
        assert person.seconds_until_it_sees("curtain", "not reaching fixture") < 3
        person.sees("editor", "Not connected")
        person.keyboard.type(" unseen")
        person.keyboard.press("Control+s")
        person.sees("notice", "Not saved: there is no connection")
    person.ready().keyboard.type(" after")
    session.await_text("before after")

    # This time Save is pressed before the page can know.
    with proxied_site.outage():
        person.press("Save")
        assert person.seconds_until_it_sees("notice", "Not saved yet") < 5
    person.ready().sees("saved", "Saved as revision 1")
    expect(person.frame.locator("#notice")).to_be_hidden()


@pytest.mark.parametrize(
    ("answer", "words"),
    [(lambda it: it.abort(), "Not saved: the server cannot be reached"), (id, "Not saved yet")],
    ids=["fails", "hangs"],
)
def test_save_can_be_pressed_again_soon_after_a_call_to_the_host(site, visit, answer, words):
    person = visit(site, "fixture").ready()
    person.page.route(
        "**/call", lambda it: answer(it) if '"save"' in it.request.post_data else it.fallback()
    )
    person.press("Save")
    assert person.seconds_until_it_sees("notice", words) < 5
    assert person.button("Save").is_enabled()
    person.page.unroute_all(behavior="ignoreErrors")
    person.press("Save")
    person.sees("saved", "Saved as revision")


def test_after_each_sudden_ending_it_says_what_was_kept(site, visit):
    person = visit(site, "fixture").ready()

    def type_and_pause(text):
        focus(person.ready())
        person.keyboard.type(text[-1])
        person.session.await_text(text)
        person.sees("saved", "Unsaved changes, safe from a crash")

    def kill(pattern):
        guest.check("kill", "-9", guest.pid_of(pattern))

    type_and_pause("a")
    kill("python3 .*fixture.py")
    person.sees("curtain", "stopped unexpectedly. All of your work was recovered as revision 1.")
    person.press("Open again")

    type_and_pause("ab")
    # No recovery point is taken while a button is down.
    person.mouse.down()
    person.keyboard.type("?")
    person.session.await_text("ab?")
    kill("python3 .*fixture.py")
    person.sees("curtain", "was recovered as revision 2. Your last changes were lost.")
    person.mouse.up()
    person.press("Open again")

    type_and_pause("abc")
    kill("/usr/libexec/stillmade/broker")
    person.sees("curtain", "is kept. That is all that had reached the server.").press("Open again")
    person.ready().sees("saved", "Saved as revision 3")

    type_and_pause("abcd")
    call("Cancel", execution=person.session.id)
    person.sees("curtain", "Revision 3 is kept. Your changes since then were lost.")
    assert person.place.files()["doc"] == b"abc"


def test_on_a_mac_command_is_the_applications_control(site, visit):
    person = visit(site, "fixture", platform="MacIntel").ready()
    session, devtools = person.session, person.page.context.new_cdp_session(person.page)
    focus(person)
    for shortcut in ("MetaLeft+c", "MetaLeft+x", "MetaRight+a", "MetaLeft+z", "MetaLeft+Shift+z"):
        person.keyboard.press(shortcut)
    person.keyboard.type("!")
    session.await_text("!")
    held, chords = set(), []
    for event in session.events("down", "up"):
        (held.add if event["event"] == "down" else held.discard)(event["key"])
        if event["event"] == "down" and event["key"] in list(b"CXAZ"):
            chords.append(set(held))
    plain = [{QT_CONTROL, letter} for letter in b"CXAZ"]
    assert chords == [*plain, {QT_CONTROL, QT_SHIFT, ord("Z")}]
    assert not held & {QT_CONTROL, QT_SHIFT}

    person.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    person.page.locator("input").click()
    person.page.evaluate("navigator.clipboard.writeText('pasted')")
    focus(person)
    person.keyboard.down("Meta")
    # Chromium on Linux pastes for this key only when it is told to.
    key = {"key": "v", "code": "KeyV", "modifiers": 4}
    devtools.send("Input.dispatchKeyEvent", {"type": "keyDown", "commands": ["paste"], **key})
    person.keyboard.up("Meta")
    person.keyboard.type("?")
    session.await_text("!pasted?")
    person.keyboard.press("Meta+s")
    person.sees("saved", "Saved as revision 1")


def test_it_renews_its_token_without_reconnecting(site, visit):
    person = visit(site, "fixture").ready()
    session = person.session

    def tokens():
        return guest.journal(f"STILLMADE_EXECUTION_ID={session.id}", "STILLMADE_ROLE=editor")

    before, lease = len(tokens()), session.get()["lease"]["expiresAt"]
    until(lambda: person.page.wait_for_timeout(500) or session.get()["lease"]["expiresAt"] > lease)
    assert {it["MESSAGE"] for it in tokens()[before:]} == {"Made a token with the role editor"}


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
