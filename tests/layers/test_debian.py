"""Real packages, from the mirror of Debian that the VM's host uses."""

import hashlib
import tomllib
import urllib.request

from worker import DATA, check, ctl, ctl_json, journal, shell, statement, stdout


def test_exec_runs_a_package_and_its_receipt_names_each_deb():
    assert "not found" in shell("qrencode -V")["stderr"]["text"]
    status, ended = ctl_json("exec", "--with", "qrencode", "--", "qrencode", "-t", "ASCII", "hi")
    assert status == 0 and "##############" in stdout(ended)
    layer = statement(ended)["predicate"]["layer"]
    debs = {it["name"]: it for it in layer["packages"]}
    assert {"qrencode", "libqrencode4"} <= set(debs) and "libc6" not in debs
    mirror = tomllib.loads((DATA / "default-mirrors.toml").read_text())["mirror"].rstrip("/")
    address = f"{mirror}/pool/main/q/qrencode/qrencode_{debs['qrencode']['version']}_amd64.deb"
    with urllib.request.urlopen(address) as deb:
        assert hashlib.sha256(deb.read()).hexdigest() == debs["qrencode"]["sha256"]
    assert journal(f"STILLMADE_LAYER={layer['id']}")


def test_a_package_that_the_runtime_has_needs_no_layer():
    assert "layer" not in statement(shell("true", packages=["gcc"]))["predicate"]


def test_alternatives_are_linked_and_the_runtimes_own_stay():
    script = """yacc --version | head -1; readlink -f /usr/bin/awk; gawk 'BEGIN { print 1 }'
    python3 -c 'import ctypes; ctypes.CDLL("libblas.so.3").ddot_'"""
    yacc, awk, one = stdout(shell(script, packages=["bison", "gawk", "libblas3"])).splitlines()
    assert "GNU Bison" in yacc and (awk, one) == ("/usr/bin/mawk", "1")


def test_a_toolkit_finds_the_caches_that_its_triggers_write():
    packages = ["librsvg2-common", "libgdk-pixbuf2.0-bin", "libglib2.0-bin", "fontconfig"]
    packages += ["gsettings-desktop-schemas", "docbook-xml", "libxml2-utils"]
    script = """echo '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>' > a.svg
    gdk-pixbuf-thumbnailer a.svg a.png; file -b a.png
    gsettings get org.gnome.desktop.interface cursor-size
    gio info -a standard::content-type a.svg
    cat /usr/lib/*/gio/modules/giomodule.cache
    /usr/sbin/ldconfig -p | grep librsvg
    fc-match sans; ls -A ~/.cache/fontconfig 2>/dev/null | sed 's/^/rescanned /'
    xmlcatalog /etc/xml/catalog '-//OASIS//DTD DocBook XML V4.5//EN'"""
    said = stdout(shell(script, packages=packages))
    for sign in ("PNG image", "\n24\n", "image/svg+xml", "dconf", "DejaVu", "4.5/docbookx.dtd"):
        assert sign in said
    assert "rescanned" not in said


def test_setup_takes_its_mirrors_from_the_environment_and_keeps_them():
    defaults = DATA / "default-mirrors.toml"
    real = tomllib.loads(defaults.read_text())["mirror"]

    def set_up(*mirror):
        variables = (f"STILLMADE_DEBIAN_MIRROR={it}" for it in mirror)
        check("env", *variables, "stillmadectl", "setup")
        return ctl("exec", "--with", "qrencode", "--", "true")

    try:
        assert "has no mirror" in set_up("").stderr
        assert "has no mirror" in set_up().stderr
    finally:
        assert set_up(real).returncode == 0
