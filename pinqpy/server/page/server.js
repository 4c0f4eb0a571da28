// Requests. Each has a key, so it can be sent until it has a reply, and is still run and charged once.
import { load } from "./saved.js";

const PAUSES = [200, 1000, 2000];
export const DENIED = "This token is wrong or revoked. Ask the curator for another.";
const NO_WORD = [408, 502, 504];

// `status` is 0 if the server said nothing.
class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function ask(path, body, key = newKey()) {
  const token = load("token");
  let [failures, prefer] = [0, "respond-async"];
  for (;;) {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json", "Idempotency-Key": key, Prefer: prefer };
    const reply = await send(path, { method: body ? "POST" : "GET", headers, body });
    if (reply?.status === 202) {
      failures = 0;
    } else if (reply && !NO_WORD.includes(reply.status)) {
      if (reply.status === 401 && token && token === load("token")) dispatchEvent(new Event("denied"));
      return read(reply);
    } else if (failures < PAUSES.length) {
      await new Promise((resume) => setTimeout(resume, PAUSES[failures++]));
      prefer = "respond-async, wait=1"; // in case something on the way ends quiet connections
    } else {
      throw new Failure(0, "The server cannot be reached. Check your connection, or ask the curator whether it is running.");
    }
  }
}

async function send(path, request) {
  try {
    const response = await fetch(path, request);
    return { status: response.status, text: await response.text() };
  } catch {
    return null;
  }
}

function read({ status, text }) {
  if (status === 401) throw new Failure(status, DENIED);
  let reply;
  try {
    reply = JSON.parse(text, exact);
  } catch {
    // a proxy's page of HTML
  }
  if (status === 200 && reply) return reply;
  if (reply?.error && reply.detail) throw new Failure(status, reply.detail);
  throw new Failure(0, `Something between you and the server replied in its place (status ${status}). If it goes on, tell the curator.`);
}

// Whole numbers that a double cannot hold keep their digits.
const exact = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
