// A page that edits and retries, against docs/examples/backend.py. Arguments: the packages' folder, and the origin.
import assert from "node:assert";
import { createRequire } from "node:module";

const [folder, origin] = process.argv.slice(2);
const ai = createRequire(`${folder}/`)("ai");
const headers = { authorization: "Bearer ann" };
const call = async (method, path) => (await fetch(origin + path, { method, headers })).json();

let api = `/chats/${(await call("POST", "/chats")).id}/messages`;
const transport = new ai.DefaultChatTransport({
  headers,
  fetch: async (_, request) => {
    const response = await fetch(origin + api, request);
    api = response.headers.get("content-location") ?? api;
    return response;
  },
});
const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => state.messages.push(message),
  replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
  snapshot: structuredClone,
};
const chat = new (class extends ai.AbstractChat {})({ state, transport });

const seen = [];
async function look() {
  assert.ifError(chat.error);
  const page = chat.messages.map(({ parts }) => parts.map((part) => (part.type === "text" ? part.text : "")).join(""));
  seen.push({ page, stored: (await call("GET", api)).messages.map(({ text }) => text) });
}
async function whileBusy(act) {
  await call("POST", "/busy");
  await act();
  await call("POST", "/busy");
}

for (const text of "ABC") await chat.sendMessage({ text });
await look();
await chat.sendMessage({ text: "D", messageId: chat.messages[2].id });
await look();
await chat.regenerate({ messageId: chat.lastMessage.id });
await look();
await whileBusy(() => chat.sendMessage({ text: "E" }));
assert.match(chat.error.message, /still answering/);
await chat.regenerate();
await look();
await whileBusy(() => chat.sendMessage({ text: "F", messageId: chat.messages[4].id }));
await look();
await chat.regenerate({ messageId: chat.messages[1].id });
await look();
// The page is loaded again.
chat.messages = (await call("GET", api)).messages.map(({ id, role, text }) => ({ id, role, parts: [{ type: "text", text }] }));
await chat.sendMessage({ text: "G", messageId: chat.messages[0].id });
await look();
console.log(JSON.stringify(seen));
