"""The room that is kept for saves."""

import guest
from host import upload
from sessions import Session
from worker import refusal

FILLER = "/var/lib/stillmade/filler"


def test_a_session_saves_on_a_disk_that_another_program_has_filled(place):
    session = Session.open(place)
    session.edit("kept")
    guest.check("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")
    try:
        guest.shell('fallocate -l $(df -B1 --output=avail "${1%/*}" | tail -n 1) "$1"', FILLER)
        assert refusal(upload, b"new").name == "DiskFull"
        session.save()
        assert place.files()["doc"] == b"kept"

        guest.shell('fallocate -l 40M "$1.root"', FILLER)
        session.edit(" while root uses its own blocks")
        session.save()
        assert place.files()["doc"] == b"kept while root uses its own blocks"
    finally:
        guest.shell('rm -f "$1"*', FILLER)
