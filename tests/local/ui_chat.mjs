// A page's chat, on the class behind the AI SDK's `useChat`. Arguments: the packages' folder, URL, and the user's answer.
import { createRequire } from "node:module";

const [folder, api, answer] = process.argv.slice(2);
const ai = createRequire(`${folder}/`)("ai");

const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => state.messages.push(message),
  popMessage: () => state.messages.pop(),
  replaceMessage: (index, message) => {
    state.messages[index] = structuredClone(message);
    partial.push(...message.parts.filter((part) => part.state === "input-streaming").map((part) => structuredClone(part.input)));
  },
  snapshot: structuredClone,
};
const [partial, inPage, finishes] = [[], [], []];
const chat = new (class extends ai.AbstractChat {})({
  state,
  transport: new ai.DefaultChatTransport({ api }),
  onToolCall: ({ toolCall }) => void inPage.push(toolCall),
  onFinish: ({ finishReason }) => finishes.push(finishReason ?? null),
});

await chat.sendMessage({ text: "Go." });
const asked = chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
for (const part of asked) await chat.addToolApprovalResponse({ id: part.approval.id, approved: answer === "yes" });
for (const { toolName, toolCallId } of inPage) await chat.addToolOutput({ tool: toolName, toolCallId, output: "Paris" });
const resends = ai.lastAssistantMessageIsCompleteWithApprovalResponses({ messages: chat.messages });
if (asked.length || inPage.length) await chat.sendMessage();
if (!chat.error) await ai.validateUIMessages({ messages: chat.messages });
console.log(JSON.stringify({ messages: chat.messages, error: chat.error?.message, partial, finishes, resends }));
