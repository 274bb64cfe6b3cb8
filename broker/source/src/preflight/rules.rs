//! What a line of a root build file suggests, and what would still have to be proved.

/// Preflight reads this file first, because a browser build is preferred.
pub const WEB_BUILD_FILE: &str = "package.json";

/// Preflight reads these files last, even if the worker has no build system for them. A new build
/// system needs no entry here.
pub const OTHER_BUILD_FILES: &[&str] =
    &["setup.py", "go.mod", "index.html", "requirements.txt", "*.pri"];

pub struct ClueRule {
    pub name: &'static str,
    /// A regular expression, which is matched case-insensitively against each line without its
    /// comment. A build system can add its own words. If the expression is empty, only those count.
    pub pattern: &'static str,
    pub reason: &'static str,
    pub next_action: &'static str,
}

const fn rule(
    name: &'static str,
    pattern: &'static str,
    reason: &'static str,
    next_action: &'static str,
) -> ClueRule {
    ClueRule { name, pattern, reason, next_action }
}

pub const QT5: &str = r"\b(py)?qt5|\bpyside2\b";
const BUILD: &str = "Build it. The worker adds the Debian packages that it needs.";
const DISPLAY: &str = "Build it, and expect to need a native session for its interface.";

pub const BROWSER_RULES: &[ClueRule] = &[
    rule(
        "emscripten",
        r"emscripten|\bem(cc|\+\+|cmake)",
        "It has a WebAssembly build with Emscripten.",
        "Try that build first, and see which features it keeps.",
    ),
    rule(
        "webassembly",
        r"wasm|\bwasi|pyodide|\bweb-sys\b",
        "It names a WebAssembly target or tool.",
        "Try that build first, and see which features it keeps.",
    ),
    rule(
        "web-application",
        r#""(vite|webpack|parcel|react-dom|vue|svelte|next|@angular/core|browser)"\s*:"#,
        "It uses a web bundler or framework.",
        "Build its web interface, and see whether it needs a server.",
    ),
    rule(
        "web-page",
        r"<script\b",
        "It has a page with scripts at its root.",
        "See whether that page is the application or its documentation.",
    ),
];

/// No rule matches a programming language, because even C and C++ can be built for a browser.
pub const NATIVE_RULES: &[ClueRule] = &[
    rule(
        "qt5",
        QT5,
        "It uses Qt 5. Qt has a WebAssembly port, but native plug-ins do not carry over.",
        BUILD,
    ),
    rule("qt6", r"\b(py)?qt6|\bpyside6\b", "It uses Qt 6.", BUILD),
    rule("qmake", r"^\s*(QT|TEMPLATE)\s*\+?=", "It is built with qmake, and so uses Qt.", BUILD),
    rule("gtk", r"\bgtk(mm)?(\b|[+\d])|pygobject|libadwaita", "It uses GTK.", DISPLAY),
    rule(
        "toolkit",
        r"wxwidgets|wxpython|\bfltk\b|\bjuce|tkinter",
        "It uses a desktop toolkit.",
        DISPLAY,
    ),
    rule("window-system", r"\b(x11|xcb|wayland)\b", "It talks to a window system.", DISPLAY),
    rule(
        "desktop-shell",
        r#""electron"\s*:|\btauri\b"#,
        "It wraps a web interface in a desktop program.",
        "See which of that program's services the interface needs.",
    ),
    rule(
        "graphics",
        r"\b(opengl|vulkan|glfw3?|glew|sdl[23])\b",
        "It draws through a graphics library. The worker has no GPU.",
        "See whether software rendering or WebGL is enough.",
    ),
    rule(
        "gpu-compute",
        r"\bcuda(toolkit)?\b|\bopencl\b",
        "It can compute on a GPU, which the worker lacks.",
        "See whether it also runs on a processor alone.",
    ),
    rule(
        "plug-ins",
        r"openfx|\bofx\b|\bvst[23]?\b|\blv2\b|ladspa|frei0r",
        "It loads native plug-ins.",
        "Find each plug-in that its features need, and pin it.",
    ),
    rule("embedded-python", "shiboken|pybind11", "It embeds or extends Python.", BUILD),
    rule(
        "media",
        r"ffmpeg|avcodec|gstreamer|opencolorio|openimageio",
        "It uses native media libraries, which can need data files.",
        BUILD,
    ),
    rule(
        "device",
        r"\b(alsa|jack|pulseaudio|portaudio|libusb|libudev)\b",
        "It reaches sound or other devices, which a job does not have.",
        "See whether it works on files alone.",
    ),
    rule(
        "download",
        "",
        "It can download while it builds, and a build has no network.",
        "Build it. The worker downloads what it pins by a hash, a commit or a tag.",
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
