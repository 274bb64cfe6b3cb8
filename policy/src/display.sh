# shellcheck shell=sh
# Starts the X server, and the window manager once that is ready. The argument is the text of
# maximize.py.

for program in Xtigervnc openbox; do
    command -v "$program" >/dev/null || exit 127
done

# Openbox's stock bindings and menu launch programs. These only focus, move, size and close.
echo '<openbox_menu/>' >menu.xml
cat >openbox.xml <<'END'
<openbox_config>
  <desktops><number>1</number></desktops>
  <focus><focusNew>yes</focusNew></focus>
  <theme><titleLayout>LMC</titleLayout><keepBorder>no</keepBorder></theme>
  <menu><file>/work/menu.xml</file></menu>
  <keyboard/>
  <mouse>
    <context name="Client">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
      <mousebind button="Right" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
    </context>
    <context name="Titlebar">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
      <mousebind button="Left" action="Drag"><action name="Move"/></mousebind>
    </context>
    <context name="Top Right Bottom Left TLCorner TRCorner BRCorner BLCorner">
      <mousebind button="Left" action="Drag"><action name="Resize"/></mousebind>
    </context>
    <context name="Maximize">
      <mousebind button="Left" action="Click"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Close">
      <mousebind button="Left" action="Click"><action name="Close"/></mousebind>
    </context>
  </mouse>
  <applications>
    <application type="normal"><maximized>yes</maximized></application>
    <application type="dialog"><focus>yes</focus></application>
  </applications>
</openbox_config>
END

mkfifo ready
(
    read -r _ <ready
    python3 -I -S -c "$1" >&2 &
    exec openbox --sm-disable --config-file /work/openbox.xml --startup echo
) &

# Only the broker reaches the socket, and it decides who may type, resize or copy. The roles share
# no memory, so MIT-SHM is off.
exec Xtigervnc :0 -displayfd 3 -noreset -geometry 1280x800 -depth 24 -desktop StillMade \
    -rfbunixpath /tmp/vnc/display.sock -rfbunixmode 0666 -rfbport -1 -SecurityTypes None \
    -AlwaysShared -UseBlacklist=0 -AllowOverride= -SendPrimary=0 -SetPrimary=0 \
    -nolisten tcp -nolisten local -extension MIT-SHM -Log '*:stderr:0' 3>ready >&2
