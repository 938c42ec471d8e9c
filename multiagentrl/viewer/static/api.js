// Talking to the server.

import { byId, say } from "./dom.js";

export const GONE = "The viewer has stopped. Run the command again, and reload this page.";

export const showTrouble = (text) => say(byId("trouble"), text);

/** The server's answer, which has a `problem` if there is one. A body makes it an order. */
export async function ask(path, body) {
  try {
    const response = await fetch(`api/${path}`, body && { method: "POST", body: JSON.stringify(body) });
    return response.ok ? await response.json() : { problem: `The viewer failed: ${await response.text()}` };
  } catch {
    return { problem: GONE };
  }
}

/** Calls `take` with each line of JSON, until the stream ends. */
export async function follow(path, take) {
  const leaving = new AbortController();
  addEventListener("pagehide", () => leaving.abort()); // a page that is kept for Back keeps its streams
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  const response = await fetch(`api/${path}`, { method: "POST", signal: leaving.signal }).catch(() => null);
  const reader = response?.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line) take(JSON.parse(line), line.length);
  }
}
