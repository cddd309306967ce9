// Talks to the server. Every address is relative, so it gets the token from the page's base.

export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const response = await fetch(`api/${path}`, options);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error ?? `The server answered ${response.status}. Its terminal may say why.`, response.status);
}

/** @param {string} path @returns {Promise<any>} */
export async function get(path) {
  return (await request(path, {})).json();
}

/** @param {string} path @param {AbortSignal} [signal] */
export async function getBytes(path, signal) {
  return (await request(path, { signal })).arrayBuffer();
}

/** @param {string} path @param {object} [body] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function post(path, body = {}, signal) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body), signal })).json();
}

/** Says what went wrong, in words for the user. @param {unknown} error */
export function explain(error) {
  if (error instanceof TypeError && /fetch|load failed/i.test(error.message)) return "The server does not answer.";
  return error instanceof Error ? error.message : String(error);
}
