// An agent on the Vercel AI SDK. It offers `deploy` once `unlock` has been called.
import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";

const [packages, provider, url, calls, prompt] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const { jsonSchema, stepCountIs, streamText, tool } = require("ai");

const models = {
  openai: () => require("@ai-sdk/openai").createOpenAI({ baseURL: `${url}/v1` })("gpt-5.6-sol"),
  anthropic: () => require("@ai-sdk/anthropic").createAnthropic({ baseURL: `${url}/v1` })("claude-opus-5"),
  google: () => require("@ai-sdk/google").createGoogleGenerativeAI({ baseURL: `${url}/v1beta` })("gemini-3.8-flash"),
};

const activeTools = ["inspect", "unlock"];
const named = (name) =>
  tool({
    description: `Can ${name} a service.`,
    inputSchema: jsonSchema({ type: "object", properties: { path: { type: "string" } }, required: ["path"] }),
    execute: async ({ path }) => {
      appendFileSync(calls, `${name} ${path}\n`);
      if (name === "unlock") activeTools.push("deploy");
      return "All is well. ".repeat(100);
    },
  });

const result = streamText({
  model: models[provider](),
  system: "You look after services. ".repeat(1500),
  prompt,
  tools: Object.fromEntries(["inspect", "unlock", "deploy"].map((name) => [name, named(name)])),
  prepareStep: () => ({ activeTools }),
  stopWhen: stepCountIs(20),
});
console.log(await result.text);
