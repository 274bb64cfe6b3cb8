// Sends calls to the host's page, which embeds this page and makes every decision.
// docs/embedding.md describes the calls.

const PROTOCOL = "stillmade.session/1";

export const isEmbedded = window.parent !== window;

export class Refusal extends Error {}

/** @type {Map<number, (reply: {result?: any, error?: {cause?: string, message?: string}}) => void>} */
const waiting = new Map();
let lastId = 0;

// The worker's frame-ancestors policy lets only a configured origin be the parent. No further check
// of the origin is needed, here or when sending.
window.addEventListener("message", ({ source, data }) => {
  if (isEmbedded && source === window.parent && data?.protocol === PROTOCOL) {
    waiting.get(data.id)?.(data);
  }
});

/**
 * @param {string} session
 * @param {string} method
 * @param {object} params
 * @param {number} [id]
 */
export function tell(session, method, params, id) {
  if (isEmbedded) {
    window.parent.postMessage({ protocol: PROTOCOL, id, session, method, params }, "*");
  }
}

/**
 * @param {string} session
 * @param {string} method
 * @param {object} params
 * @param {number} [patienceSeconds] If this is absent, the call waits for as long as the host takes.
 * @returns {Promise<any>}
 */
export function call(session, method, params, patienceSeconds) {
  const id = ++lastId;
  return new Promise((resolve, reject) => {
    const giveUp = () => reject(new Error("the host did not answer"));
    const timer = patienceSeconds && setTimeout(giveUp, patienceSeconds * 1000);
    waiting.set(id, ({ result, error }) => {
      clearTimeout(timer);
      if (error) {
        reject(new Refusal(error.message ?? "the host refused", { cause: error.cause }));
      } else {
        resolve(result);
      }
    });
    tell(session, method, params, id);
  }).finally(() => waiting.delete(id));
}
