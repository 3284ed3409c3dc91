// Plays one scenario with the chat class that `useChat` wraps, and prints what each page showed.
// Usage: node use_chat.cjs PACKAGE URL SCENARIO
const [name, url, scenario] = process.argv.slice(2);
const ai = require(name);
const id = crypto.randomUUID();

// The hook keeps a cut reply's state only if the error is worded as in a browser, and Node's is not.
async function browserFetch(...request) {
  const response = await fetch(...request);
  async function* body() {
    try {
      yield* response.body;
    } catch (error) {
      throw error.message === "terminated" ? new TypeError("network error") : error;
    }
  }
  return new Response(response.body && ReadableStream.from(body()), response);
}

// A new page is a reload: it knows only the chat's id and the messages that it is given.
function open({ messages = [], user = "ann", ...options } = {}) {
  const state = {
    status: "ready",
    messages: structuredClone(messages),
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (thing) => structuredClone(thing),
  };
  const transport = new ai.DefaultChatTransport({ api: `${url}/api/chat`, headers: { User: user }, fetch: browserFetch });
  const onFinish = ({ finishReason }) => (page.finishReason = finishReason);
  const page = new ai.AbstractChat({ id, state, transport, onFinish, ...options });
  return page;
}

const show = (page) =>
  structuredClone({
    status: page.status,
    error: page.error?.message ?? null,
    finishReason: page.finishReason ?? null,
    messages: page.messages,
  });

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
}

async function begin() {
  const page = open();
  const sent = page.sendMessage({ text: "Hi" });
  await until(() => page.error || page.messages[1]?.parts.some((part) => part.type === "text"));
  return { page, sent };
}

async function reload(options) {
  const page = open(options);
  await page.resumeStream();
  return show(page);
}

async function stop(user) {
  const response = await fetch(`${url}/api/chat/${id}/stop`, { method: "POST", headers: { User: user } });
  return (await response.json()).stopped;
}

const scenarios = {
  async reload() {
    const { page } = await begin();
    await page.stop();
    const stranger = await reload({ user: "bob" });
    const during = await reload({ messages: page.messages });
    return { left: show(page), stranger, during, after: await reload({ messages: during.messages }) };
  },

  async cut() {
    const page = open();
    await page.sendMessage({ text: "Hi" });
    const cut = show(page);
    await reload(); // The reply finishes while the first page is away.
    await page.resumeStream();
    return { cut, resumed: show(page) };
  },

  async stop() {
    const { page, sent } = await begin();
    const stopped = [await stop("bob"), await stop("ann")];
    await sent;
    const watching = show(page);
    const reloaded = await reload({ messages: page.messages });
    await page.regenerate();
    return { stopped, watching, reloaded, regenerated: show(page) };
  },

  async stopAfterTool() {
    const sendAutomaticallyWhen = ai.lastAssistantMessageIsCompleteWithToolCalls;
    const page = open({ sendAutomaticallyWhen });
    const sent = page.sendMessage({ text: "Wait" });
    await until(() => page.messages[1]?.parts.some((part) => part.output));
    await stop("ann");
    await sent;
    return { live: show(page), reloaded: await reload({ messages: page.messages, sendAutomaticallyWhen }) };
  },

  async twice() {
    const question = { id: "q", role: "user", parts: [{ type: "text", text: "Hi" }] };
    const pages = [open(), open()];
    for (const page of pages) await page.sendMessage(question);
    return pages.map(show);
  },

  async die() {
    const page = open();
    await page.sendMessage({ text: "Die" });
    return show(page);
  },

  async deny() {
    const sendAutomaticallyWhen = ai.lastAssistantMessageIsCompleteWithApprovalResponses;
    const page = open({ sendAutomaticallyWhen });
    await page.sendMessage({ text: "Erase" });
    page.finishReason = null;
    await page.addToolApprovalResponse({ id: "a1", approved: false, reason: "Keep it." });
    await until(() => page.error || page.finishReason);
    return { live: show(page), reloaded: await reload({ messages: page.messages, sendAutomaticallyWhen }) };
  },

  async fail() {
    const page = open();
    await page.sendMessage({ text: "Fail" });
    return { live: show(page), reloaded: await reload({ messages: page.messages }) };
  },

  async tool() {
    const calls = [];
    const onToolCall = ({ toolCall: { toolName, toolCallId, input } }) => {
      calls.push([toolName, input]);
      page.addToolOutput({ tool: toolName, toolCallId, output: { degrees: 9 } });
    };
    const sendAutomaticallyWhen = ai.lastAssistantMessageIsCompleteWithToolCalls;
    const page = open({ onToolCall, sendAutomaticallyWhen });
    await page.sendMessage({ text: "Call" });
    await until(() => page.error || page.finishReason === "stop");
    const reloaded = await reload({ messages: page.messages, onToolCall, sendAutomaticallyWhen });
    return { calls, live: show(page), reloaded };
  },
};

scenarios[scenario]().then((result) => console.log(JSON.stringify(result)));
