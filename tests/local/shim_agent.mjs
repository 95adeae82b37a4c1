// An agent on Node's SDKs that edits its `tools` array. Arguments: the packages' folder, URL, API, model and style.
import { createRequire } from "node:module";

const [folder, url, api, model, style] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const streams = style === "stream";
const apiKey = crypto.randomUUID();
const system = "You look after a repository. Work with care, and say what you did. ".repeat(420);
const parameters = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };
const history = [];

const anthropic = new (require("@anthropic-ai/sdk").Anthropic)({ baseURL: url, apiKey, maxRetries: 0 });
const openai = new (require("openai").OpenAI)({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });

// Each sends the history, adds the reply and its calls' results to it, and gives the text and the names called.
const steps = {
  async messages(names) {
    const tools = names.map((name) => ({ name, description: name, input_schema: parameters }));
    const request = { model, max_tokens: 2000, system, tools, messages: history };
    const reply = await (streams ? anthropic.messages.stream(request).finalMessage() : anthropic.messages.create(request));
    const calls = reply.content.filter((block) => block.type === "tool_use");
    history.push({ role: "assistant", content: reply.content });
    const results = calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: "Done." }));
    if (calls.length) history.push({ role: "user", content: results });
    return [reply.content.map((block) => block.text ?? "").join(""), calls.map((call) => call.name)];
  },
  async responses(names) {
    const tools = names.map((name) => ({ type: "function", name, description: name, parameters }));
    const request = { model, instructions: system, tools, input: history };
    const reply = await (streams ? openai.responses.stream(request).finalResponse() : openai.responses.create(request));
    const calls = reply.output.filter((item) => item.type === "function_call");
    history.push(...reply.output.map(({ parsed_arguments, ...item }) => item));
    history.push(...calls.map((call) => ({ type: "function_call_output", call_id: call.call_id, output: "Done." })));
    const parts = reply.output.filter((item) => item.type === "message").flatMap((item) => item.content);
    return [parts.map((part) => part.text).join(""), calls.map((call) => call.name)];
  },
  async chat(names) {
    const tools = names.map((name) => ({ type: "function", function: { name, description: name, parameters } }));
    const request = { model, tools, messages: [{ role: "system", content: system }, ...history] };
    const { completions } = openai.chat;
    const reply = await (streams ? completions.stream(request).finalChatCompletion() : completions.create(request));
    const { content, tool_calls: calls } = reply.choices[0].message;
    history.push({ role: "assistant", content, ...(calls?.length && { tool_calls: calls }) });
    history.push(...(calls ?? []).map((call) => ({ role: "tool", tool_call_id: call.id, content: "Done." })));
    return [content, (calls ?? []).map((call) => call.function.name)];
  },
};

const texts = [];
const ran = [];
for (const names of [["read", "write"], ["delete", "read", "write"], ["read", "delete"]]) {
  history.push({ role: "user", content: "Go on." });
  for (;;) {
    const [text, called] = await steps[api](names);
    ran.push(...called);
    if (!called.length) {
      texts.push(text);
      break;
    }
  }
}
console.log(JSON.stringify({ texts, ran }));
