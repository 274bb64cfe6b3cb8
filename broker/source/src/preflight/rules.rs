//! What a line of a root build file suggests, and what would still have to be proved.

/// The build files that preflight reads, in order. `*` stands for any name.
pub const BUILD_FILES: &[&str] = &[
    "package.json",
    "CMakeLists.txt",
    "meson.build",
    "Cargo.toml",
    "pyproject.toml",
    "*.pro",
    "configure.ac",
    "Makefile",
    "GNUmakefile",
    "makefile",
    "setup.py",
    "go.mod",
    "index.html",
    "SConstruct",
    "requirements.txt",
    "*.pri",
];

pub struct Rule {
    pub name: &'static str,
    pub is_browser: bool,
    /// A regular expression, which is matched case-insensitively against each line without its
    /// comment.
    pub pattern: &'static str,
    pub reason: &'static str,
    pub next_action: &'static str,
}

const fn browser(
    name: &'static str,
    pattern: &'static str,
    reason: &'static str,
    next_action: &'static str,
) -> Rule {
    Rule { name, is_browser: true, pattern, reason, next_action }
}

const fn native(
    name: &'static str,
    pattern: &'static str,
    reason: &'static str,
    next_action: &'static str,
) -> Rule {
    Rule { is_browser: false, ..browser(name, pattern, reason, next_action) }
}

pub const QT5: &str = r"\b(py)?qt5|\bpyside2\b";
const EXTEND: &str = "Build it, and have root extend the runtime with what the failure names.";
const DISPLAY: &str = "Build it, and expect to need a native session for its interface.";

/// No rule matches a programming language, because even C and C++ can be built for a browser.
pub const RULES: &[Rule] = &[
    browser(
        "emscripten",
        r"emscripten|\bem(cc|\+\+|cmake)",
        "It has a WebAssembly build with Emscripten.",
        "Try that build first, and see which features it keeps.",
    ),
    browser(
        "webassembly",
        r"wasm|\bwasi|pyodide|\bweb-sys\b",
        "It names a WebAssembly target or tool.",
        "Try that build first, and see which features it keeps.",
    ),
    browser(
        "web-application",
        r#""(vite|webpack|parcel|react-dom|vue|svelte|next|@angular/core|browser)"\s*:"#,
        "It uses a web bundler or framework.",
        "Build its web interface, and see whether it needs a server.",
    ),
    browser(
        "web-page",
        r"<script\b",
        "It has a page with scripts at its root.",
        "See whether that page is the application or its documentation.",
    ),
    native(
        "qt5",
        QT5,
        "It uses Qt 5. Qt has a WebAssembly port, but native plug-ins do not carry over.",
        "Build it in the qt5 runtime.",
    ),
    native("qt6", r"\b(py)?qt6|\bpyside6\b", "It uses Qt 6, which no shipped runtime has.", EXTEND),
    native(
        "qmake",
        r"^\s*(QT|TEMPLATE)\s*\+?=",
        "It is built with qmake, which this worker does not drive.",
        "Look for a CMake or Meson build of it.",
    ),
    native("gtk", r"\bgtk(mm)?(\b|[+\d])|pygobject|libadwaita", "It uses GTK.", DISPLAY),
    native(
        "toolkit",
        r"wxwidgets|wxpython|\bfltk\b|\bjuce|tkinter",
        "It uses a desktop toolkit.",
        DISPLAY,
    ),
    native("window-system", r"\b(x11|xcb|wayland)\b", "It talks to a window system.", DISPLAY),
    native(
        "desktop-shell",
        r#""electron"\s*:|\btauri\b"#,
        "It wraps a web interface in a desktop program.",
        "See which of that program's services the interface needs.",
    ),
    native(
        "graphics",
        r"\b(opengl|vulkan|glfw3?|glew|sdl[23])\b",
        "It draws through a graphics library. The worker has no GPU.",
        "See whether software rendering or WebGL is enough.",
    ),
    native(
        "gpu-compute",
        r"\bcuda(toolkit)?\b|\bopencl\b",
        "It can compute on a GPU, which the worker lacks.",
        "See whether it also runs on a processor alone.",
    ),
    native(
        "plug-ins",
        r"openfx|\bofx\b|\bvst[23]?\b|\blv2\b|ladspa|frei0r",
        "It loads native plug-ins.",
        "Find each plug-in that its features need, and pin it.",
    ),
    native(
        "embedded-python",
        r"pythonlibs|python3?\b.*\bdevelopment|shiboken|pybind11",
        "It embeds or extends Python.",
        EXTEND,
    ),
    native(
        "media",
        r"ffmpeg|avcodec|gstreamer|opencolorio|openimageio",
        "It uses native media libraries, which can need data files.",
        EXTEND,
    ),
    native(
        "device",
        r"\b(alsa|jack|pulseaudio|portaudio|libusb|libudev)\b",
        "It reaches sound or other devices, which a job does not have.",
        "See whether it works on files alone.",
    ),
    native(
        "download",
        r"fetchcontent_declare|externalproject_add|cpmaddpackage",
        "It can download while it builds, and a build has no network.",
        "Build each such dependency from a pinned commit, and supply it.",
    ),
];

pub const SUPPORT_GATES: &[(&str, &str)] = &[
    ("complete-source", "The commit, its submodules and its data are pinned and verified."),
    ("licences", "The licences of all of them allow the intended use."),
    ("browser-route", "A browser build was tried first, or shown not to fit."),
    ("runtime", "A signed runtime and an implemented profile cover what it needs."),
    ("build", "It builds offline, with every promised feature and no probe mark."),
    ("artifact-checks", "Its binaries, plug-ins and data files fit the runtime."),
    ("adapter", "An adapter drives the application's own document and operation interfaces."),
    ("state", "An edit is saved, reopened and edited again, and two placements stay apart."),
    ("outputs", "Its outputs decode, depend on its state or inputs, and reach a consumer."),
    ("authority", "Stale results, cancellation and revocation publish nothing."),
    ("limits", "It works within its profile's limits, and they hold while it runs."),
    ("admission", "An independent review admits that exact package, runtime and profile."),
];
