// Reads a chat stream with `fetch` or the openai SDK, and prints how that ended.
import { createRequire } from "node:module";

const [how, url, modules] = process.argv.slice(2);
const body = { model: "m", messages: [{ role: "user", content: "Hello" }], stream: true };

async function open() {
  if (how === "fetch") {
    const options = { method: "POST", body: JSON.stringify(body) };
    return (await fetch(`${url}/v1/chat/completions`, options)).body;
  }
  const { OpenAI } = createRequire(`${modules}/`)("openai");
  return new OpenAI({ baseURL: `${url}/v1`, apiKey: "k" }).chat.completions.create(body);
}

const stream = await open();
try {
  let count = 0;
  for await (const _ of stream) if (++count === 3) console.log("reading");
  console.log("ended");
} catch (error) {
  console.log(`raised ${error.message}`);
}
