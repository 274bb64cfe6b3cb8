// The embedding side of a session: it passes each of the page's calls on to its own server.

const PROTOCOL = "stillmade.session/1";

const frame = document.getElementsByTagName("iframe")[0];
const query = new URLSearchParams(location.search);
const actor = query.get("actor") ?? "Guest";

/**
 * @param {object} request
 * @returns {Promise<{result?: any, error?: {cause: string, message: string}}>}
 */
async function ask(request) {
  const headers = { Key: location.hash.slice(1) };
  try {
    return await (await fetch("call", { method: "POST", headers, body: JSON.stringify(request) })).json();
  } catch {
    // With this cause, the page keeps trying to reconnect.
    return { error: { cause: "unreachable", message: "the server cannot be reached" } };
  }
}

/** @type {string[]} */
const blocks = (await ask({ method: "list" })).result;
const block = query.get("block") ?? blocks[0];
document.getElementsByTagName("select")[0].append(...blocks.map((it) => new Option(it, it, false, it === block)));
document.getElementsByTagName("input")[0].value = actor;

const opened = await ask({ method: "reopen", block, actor });
if (opened.error) {
  document.getElementsByTagName("output")[0].value = opened.error.message;
} else {
  const worker = new URL(opened.result.page).origin;
  window.addEventListener("message", async ({ source, origin, data }) => {
    // A message without an ID is news, and needs no answer.
    if (source !== frame.contentWindow || origin !== worker || data?.protocol !== PROTOCOL || !data.id) {
      return;
    }
    const reply = await ask({ ...data.params, method: data.method, session: data.session, block, actor });
    frame.contentWindow?.postMessage({ protocol: PROTOCOL, id: data.id, ...reply }, worker);
    for (const png of reply.result?.images ?? []) {
      const image = Object.assign(new Image(), { src: `data:image/png;base64,${png}`, alt: "An export" });
      document.getElementsByTagName("aside")[0].firstElementChild?.after(image);
    }
  });
  frame.src = opened.result.page;
}
