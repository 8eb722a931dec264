// Requests to the server, and its last known state.

export class Refusal extends Error {
  /** The `status` is 0 if the server did not answer. `facts` is the rest of its reply. */
  constructor(message, status = 0, facts = {}) {
    super(message);
    Object.assign(this, { status, facts });
  }
}

export const NONE_OF_THESE = "(none of these)"; // the label of photos that show what to refuse
export const state = {};

const TOKEN = location.pathname === "/" ? "token" : `token ${location.pathname}`; // a proxy may serve several models
const MOST_ATTEMPTS = 4;

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
export const token = () => localStorage.getItem(TOKEN);
export const signIn = (secret) => localStorage.setItem(TOKEN, secret.replace(/[^!-~]/g, "?")); // it must fit a header

export function signOut() {
  localStorage.removeItem(TOKEN);
  location.reload(); // which also drops the photos that the page holds
}

function silence() {
  throw new Refusal("the server does not answer");
}

/** Gives the reply's JSON, or with `as: "blob"` its bytes. */
export async function request(path, { as = "json", headers = {}, ...options } = {}, attempts = MOST_ATTEMPTS) {
  const all = token() ? { ...headers, Authorization: `Bearer ${token()}` } : headers;
  const reply = await fetch(`v1/${path}`, { ...options, headers: all }).catch(silence);
  if (reply.ok) return reply[as]().catch(silence);
  if (reply.status === 502 || reply.status === 504) silence(); // a proxy says so
  if (reply.status === 503 && attempts > 1) return pause(1).then(() => request(path, { as, headers, ...options }, attempts - 1));
  const ofAProxy = reply.status === 413 ? "is larger than the proxy in front of the server allows" : `the server answered ${reply.status}`;
  const facts = await reply.json().catch(() => ({ error: ofAProxy }));
  throw new Refusal(facts.error, reply.status, facts);
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);

export function post(path, body = {}) {
  const json = { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return request(path, { method: "POST", ...(body instanceof FormData ? { body } : json) });
}

/** Repeats a request that does no harm twice, for as long as the connection is cut. */
export async function patiently(send) {
  for (let attempts = 1; ; attempts += !state.failure) {
    try {
      return await send();
    } catch (error) {
      if (error.status !== 0 || attempts === MOST_ATTEMPTS) throw error;
    }
    await pause(0.5).then(refresh);
  }
}

export function asForm(files) {
  const form = new FormData();
  for (const file of files) form.append("file", file, file.name);
  return form;
}

let asked = 0;

/** Fetches the state and announces it. A reply that a later request has overtaken is dropped. */
export async function refresh() {
  const number = ++asked;
  const fresh = await get("state").then(
    (reply) => ({ ...reply, failure: null, locked: false }),
    (failure) => (failure.status === 401 ? { failure: null, locked: true } : { failure }),
  );
  if (number < state.number) return;
  Object.assign(state, fresh, { number });
  dispatchEvent(new Event("state"));
}

let known = {};

/** The model's classes by name, fetched once for each version. */
export async function classes(afresh = false) {
  if (afresh || known.version !== state.version) {
    const reply = await get("classes");
    const order = new Intl.Collator(undefined, { numeric: true }).compare;
    reply.classes.sort((one, other) => order(one.name, other.name));
    known = { version: reply.version, byName: new Map(reply.classes.map((each) => [each.name, each])) };
  }
  return known.byName;
}
